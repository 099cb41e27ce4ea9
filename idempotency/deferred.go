package idempotency

import "net/http"

// Deferred guards a handler that writes the claim and the answer in its own commits, through the SQL functions of
// pgstore. A new key then costs no round trip of its own.
//
// The handler usually runs before the store has been read, and may run several times for one request. It must have
// no effect until a commit that holds the claim has succeeded, and tells what happened through its [Claim]:
// Committed, Stored or Yield. A reply with none of them is sent only if the key has no record.
func (m *Middleware) Deferred(next http.Handler) http.Handler {
	return m.guard(next, (*exchange).deferred)
}

func (x *exchange) deferred(open *Record) (replied bool) {
	if open == nil {
		run := x.newRun()
		x.call(x.r.Context(), run)
		switch declared := run.claim.verdict; {
		case declared == committed || declared == final:
			x.claimed(run.claim.committed)
			if declared == final && run.failure == nil && !run.oversize && x.awaited() {
				x.answered(run.answer(), x.began)
			}
			x.leave(nil)
			return x.deliver(OutcomeExecuted, run)
		case silentOnKey(run):
			return x.deliver(OutcomeNotStored, run)
		}
		if open, replied = x.consult(); replied {
			return true
		}
		if open == nil {
			return run.claim.verdict != yielded && x.deliver(OutcomeNotStored, run)
		}
	}
	return x.resumeOperation(open)
}

// resumeOperation caches nothing, since the retention that counts is the one in the first request's row.
func (x *exchange) resumeOperation(open *Record) (replied bool) {
	run := x.newRun()
	run.claim.Operation, run.claim.Resumed = open.Owner, true
	x.call(x.r.Context(), run)
	switch declared := run.claim.verdict; {
	case silentOnKey(run):
	case declared == yielded:
		return false
	case declared == undeclared && run.status >= http.StatusBadRequest:
		// A refusal must not hide an answer that was stored meanwhile.
		if _, replied := x.consult(); replied {
			return true
		}
	default:
		run.frozen = run.frozen.Clone()
		run.frozen.Set(HeaderReplayed, "true")
	}
	return x.deliver(OutcomeResumed, run)
}

// silentOnKey reports whether a reply says nothing about the key, so that the store need not be read.
func silentOnKey(run *run) bool {
	if run.failure != nil {
		return true
	}
	return run.claim.verdict != yielded && (run.status == http.StatusUnauthorized ||
		run.status == http.StatusTooManyRequests || run.status == http.StatusServiceUnavailable)
}
