package idempotency

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// A duplicate polls quickly at first, since most requests end within milliseconds.
const (
	firstPause   = 2 * time.Millisecond
	longestPause = 100 * time.Millisecond
)

// exchange is one guarded request on its way through the protocol that all modes share.
type exchange struct {
	*Middleware
	w     http.ResponseWriter
	r     *http.Request
	next  http.Handler
	began time.Time

	target         *url.URL
	claim          Claim // Each run of the handler gets a copy.
	mismatchStatus int

	patience time.Time // When waiting for another request ends.
	flight   flight
	leading  bool
	visit    Visit
	seen     Observation
	aborted  bool // The connection is to be broken.
}

func (x *exchange) serve(attempt mode) {
	x.patience = time.Now().Add(x.config.Wait)
	defer x.leave(nil)
	if x.follow() {
		return
	}
	likelyKnown := !x.leading || x.recent.has(x.claim.ID)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		lastTry := time.Until(x.patience) <= 0
		if x.try(attempt, likelyKnown, lastTry) {
			return
		}
		if lastTry || !x.sleep(min(pause, time.Until(x.patience))) {
			x.refuse(OutcomeInFlight, keyInFlight)
			return
		}
		likelyKnown = true
	}
}

// follow waits for identical requests in this process, until one has the answer, it is this one's turn, or patience
// runs out.
func (x *exchange) follow() (replied bool) {
	for {
		leader := x.flights.join(flightKey{x.claim.ID, x.claim.Fingerprint}, &x.flight)
		if leader == nil {
			x.leading = true
			return false
		}
		select {
		case <-leader.done:
			if answer := leader.answer; answer != nil && time.Now().Before(answer.Expires) {
				return x.settle(answer)
			}
		case <-time.After(time.Until(x.patience)):
			return false
		case <-x.r.Context().Done():
			return x.refuse(OutcomeInFlight, keyInFlight)
		}
	}
}

func (x *exchange) try(attempt mode, likelyKnown, lastTry bool) (replied bool) {
	if x.config.Cache != nil && (x.visit.Leave == nil || x.visit.Busy) {
		if x.visit = x.config.Cache.Enter(x.r.Context(), x.claim.ID); x.visit.Answer != nil {
			x.seen.Cached = true
			return x.settle(x.visit.Answer)
		}
	}
	if !likelyKnown && !x.visit.Busy {
		return attempt(x, nil)
	}
	open, replied := x.consult()
	if replied {
		return true
	}
	// The lock's holder is about to claim the key, unless it has died, so the last try goes ahead.
	if open == nil && x.visit.Busy && !lastTry {
		return false
	}
	return attempt(x, open)
}

// consult reads the store, and replies if that decides the request. Otherwise it returns the open record, if any.
func (x *exchange) consult() (open *Record, replied bool) {
	ctx, cancel := context.WithTimeout(x.r.Context(), storeTimeout)
	defer cancel()
	record, err := x.config.Store.Get(ctx, x.claim.ID)
	if err != nil {
		return nil, x.unavailable(err)
	}
	return record, record != nil && x.settle(record)
}

// settle replies if record decides the request. Every record passes here, wherever it came from, so no path skips
// the fingerprint.
func (x *exchange) settle(record *Record) (replied bool) {
	x.claimed(record.Owner)
	if record.State == Answered {
		x.leave(record)
	}
	switch {
	case record.Fingerprint != x.claim.Fingerprint:
		return x.refuse(OutcomeMismatch, keyReused(x.mismatchStatus))
	case record.State == Unresolved:
		return x.refuse(OutcomeUnknown, outcomeUnknown(x.claim.ID))
	case record.State != Answered:
		return false
	}
	header := x.w.Header()
	for name, values := range record.Response.Header {
		if replayable(name) {
			header[name] = slices.Clone(values)
		}
	}
	header[HeaderReplayed] = []string{"true"}
	x.seen.Outcome, x.seen.Status = OutcomeReplayed, record.Response.Status
	x.w.WriteHeader(record.Response.Status)
	_, _ = x.w.Write(record.Response.Body)
	return true
}

// claimed notes that the store has a record of the key.
func (x *exchange) claimed(owner [16]byte) {
	x.seen.Operation = owner
	x.recent.add(x.claim.ID)
}

// answered passes on a response that this request has stored. Its retention began no earlier than since.
func (x *exchange) answered(response Response, since time.Time) {
	x.leave(&Record{
		State: Answered, Fingerprint: x.claim.Fingerprint, Owner: x.seen.Operation,
		Response: response, Expires: since.Add(x.claim.Retention),
	})
}

// awaited reports whether a cache or a duplicate has use for the answer. One that comes later reads the store.
func (x *exchange) awaited() bool {
	return x.visit.Leave != nil || x.leading && x.flights.followed(&x.flight)
}

// leave lets duplicates go on, with the answer if there is one. It comes before the reply is written, so that they
// do not wait for a slow client.
func (x *exchange) leave(answer *Record) {
	if x.visit.Leave != nil {
		x.visit.Leave(answer)
		x.visit.Leave = nil
	}
	if x.leading {
		x.leading, x.flight.answer = false, answer
		x.flights.leave(flightKey{x.claim.ID, x.claim.Fingerprint})
	}
}

// sleep reports whether the client is still there afterwards.
func (x *exchange) sleep(pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-x.r.Context().Done():
		return false
	}
}

// detach returns a context that a client's disconnect does not end.
func (x *exchange) detach(timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(x.r.Context()), timeout)
}
