package wire

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// waitMax bounds the wait for a turn. What cannot go by then waits in the outbox, not in memory.
	waitMax = time.Second
	// After so many failures in a row the breaker opens. It then lets one call through each probeEvery, without
	// waiting for the last probe, which may hang. Any sound reply closes it.
	breakerFailures = 20
	probeEvery      = 500 * time.Millisecond
)

// manners keeps one node's calls within what one account may ask of its processor.
type manners struct {
	rate     *rate.Limiter
	slots    chan struct{}
	probes   *rate.Limiter
	failures atomic.Int64
	// pausedUntil is the end of the latest Retry-After, in Unix nanoseconds.
	pausedUntil atomic.Int64
}

func newManners(perSecond float64, concurrency int) *manners {
	// A small burst keeps any one second close to the limit.
	burst := max(1, int(perSecond/5))
	return &manners{
		rate:   rate.NewLimiter(rate.Limit(perSecond), burst),
		slots:  make(chan struct{}, concurrency),
		probes: rate.NewLimiter(rate.Every(probeEvery), 1),
	}
}

// enter takes a turn, which leave gives back, or says why there is none and when to ask again.
func (m *manners) enter(ctx context.Context) (why string, wait time.Duration) {
	now := time.Now()
	if pause := time.Duration(m.pausedUntil.Load() - now.UnixNano()); pause > 0 {
		return "the processor asked for a pause", pause
	}
	if m.failures.Load() >= breakerFailures && !m.probes.AllowN(now, 1) {
		return "the processor keeps failing, so calls are held back", probeEvery
	}
	if m.rate.AllowN(now, 1) {
		select {
		case m.slots <- struct{}{}:
			return "", 0
		default:
			return m.await(ctx, false)
		}
	}
	return m.await(ctx, true)
}

func (m *manners) await(ctx context.Context, needsToken bool) (why string, wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, waitMax)
	defer cancel()
	if needsToken && m.rate.Wait(ctx) != nil {
		return "the account's rate limit is reached", waitMax
	}
	select {
	case m.slots <- struct{}{}:
		return "", 0
	case <-ctx.Done():
		return "the account's limit on calls at once is reached", waitMax
	}
}

func (m *manners) leave() { <-m.slots }

func (m *manners) observe(failed bool, retryAfter time.Duration) {
	if failed {
		m.failures.Add(1)
	} else {
		m.failures.Store(0)
	}
	if until := time.Now().Add(retryAfter).UnixNano(); retryAfter > 0 && until > m.pausedUntil.Load() {
		m.pausedUntil.Store(until)
	}
}
