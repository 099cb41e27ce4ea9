package webhook

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var start = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func TestAnEventIsTriedForAboutThreeDays(t *testing.T) {
	for seed := range uint64(20) {
		tries, last := int32(1), start
		for next := nextTry(tries, start, last, seed); !next.IsZero(); next = nextTry(tries, start, last, seed) {
			tries, last = tries+1, next
		}
		require.WithinRange(t, last, start.Add(72*time.Hour), start.Add(80*time.Hour))
		require.InDelta(t, 24, tries, 3)
	}
	require.NotZero(t, nextTry(2, start, start.Add(2*patience), 0), "an event that only waited gets its tries")
}

func TestADeadEndpointGetsBoundedRoundsAndIsThenDisabled(t *testing.T) {
	var (
		h        health
		silence  tally
		disabled string
		rounds   int
	)
	silence.add(0, 0)
	for now := start; disabled == ""; now, rounds = h.PausedUntil, rounds+1 {
		h, disabled = h.after(silence, now)
		require.True(t, h.Down)
	}
	require.InDelta(t, 72*60, rounds, 100)

	silence.add(http.StatusNoContent, 0)
	h, disabled = h.after(silence, start.Add(2*patience))
	require.Zero(t, h)
	require.Empty(t, disabled)
}

func TestRetryAfterPausesTheEndpointWithinALimit(t *testing.T) {
	var busy tally
	busy.add(http.StatusOK, 0)
	busy.add(http.StatusTooManyRequests, 100*time.Hour)
	h, _ := health{}.after(busy, start)
	require.Equal(t, health{PausedUntil: start.Add(time.Hour)}, h)
	require.Equal(t, 8, busy.nextWindow(16))
}
