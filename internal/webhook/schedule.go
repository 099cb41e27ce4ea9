package webhook

import (
	"net/http"
	"slices"
	"time"

	"github.com/semel/semel/internal/backoff"
)

const (
	// An event is tried again after firstRetry, and then after twice as long each time, up to slowestRetry.
	firstRetry, slowestRetry = 2 * time.Second, 8 * time.Hour
	// patience is how long an event may fail before it is given up, and an endpoint before it is disabled.
	patience = 72 * time.Hour
	// fewestTries keeps an event that mostly waited, behind a pause or a disabled endpoint, from being given up.
	fewestTries = 10

	// A failing endpoint rests for an eighth of the time that it has been failing, within these bounds.
	shortestPause, longestPause = 500 * time.Millisecond, time.Minute
	longestRetryAfter           = time.Hour

	// The window is how many requests an endpoint has in flight. A round holds perWindow times as many events.
	firstWindow, widestWindow, perWindow = 4, 64, 8
)

// nextTry is when to try an event again that has just failed. It is zero if the event is given up.
func nextTry(tries int32, firstFailed, now time.Time, seed uint64) time.Time {
	if tries >= fewestTries && now.Sub(firstFailed) >= patience {
		return time.Time{}
	}
	return now.Add(backoff.Delay(int(tries)-1, firstRetry, slowestRetry, seed))
}

// tally sums up the replies of a round.
type tally struct {
	succeeded, failed int
	// unreachable counts the failures that say nothing about their event: no reply, or one from an overloaded
	// server or its gateway.
	unreachable int
	gone        bool
	retryAfter  time.Duration
}

func (t *tally) add(status int, retryAfter time.Duration) {
	if status/100 == 2 {
		t.succeeded++
		return
	}
	t.failed++
	t.gone = t.gone || status == http.StatusGone
	if slices.Contains([]int{0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}, status) {
		t.unreachable++
		t.retryAfter = max(t.retryAfter, min(retryAfter, longestRetryAfter))
	}
}

// nextWindow widens while full rounds go well, and narrows when the receiver struggles.
func (t *tally) nextWindow(window int) int {
	switch {
	case t.unreachable > 0:
		return max(window/2, 1)
	case t.succeeded >= 2*window:
		return min(2*window, widestWindow)
	}
	return window
}

// health is what an endpoint's last rounds say about it.
type health struct {
	FailingSince time.Time `json:"failing_since,omitzero"`
	// Down endpoints get single probes. One that answers with errors gets whole rounds, since it may be refusing
	// only some events.
	Down        bool      `json:"down"`
	PausedUntil time.Time `json:"paused_until,omitzero"`
}

// after is the health once a round has ended, and the reason to disable the endpoint if there is one.
func (h health) after(t tally, now time.Time) (_ health, disabled string) {
	pause := t.retryAfter
	switch {
	case t.succeeded > 0:
		h = health{}
	case t.failed > 0:
		if h.Down = t.unreachable == t.failed; h.FailingSince.IsZero() {
			h.FailingSince = now
		}
		pause = max(pause, min(max(now.Sub(h.FailingSince)/8, shortestPause), longestPause))
		if now.Sub(h.FailingSince) >= patience {
			disabled = "every attempt for three days failed"
		}
	}
	if t.gone {
		disabled = "it answered 410 Gone"
	}
	if pause > 0 {
		h.PausedUntil = now.Add(pause)
	}
	return h, disabled
}
