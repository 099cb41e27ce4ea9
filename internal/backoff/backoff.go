// Package backoff spaces retries. Delay is a pure function, so that rules can use it and tests can replay it.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Delay is the wait after so many failed tries: it doubles from first up to slowest, less a jitter of up to a
// quarter that seed decides, so that work which failed together does not return together.
func Delay(tries int, first, slowest time.Duration, seed uint64) time.Duration {
	delay := first
	for ; tries > 0 && delay < slowest; tries-- {
		delay *= 2
		seed++
	}
	delay = min(delay, slowest)
	return delay - time.Duration(rand.NewPCG(seed, uint64(tries)).Uint64()%uint64(delay/4+1))
}
