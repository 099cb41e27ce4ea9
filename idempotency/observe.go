package idempotency

import "time"

// Outcome is what became of a guarded request.
type Outcome uint8

// The outcomes. Their names, from String, suit a metric's label.
const (
	OutcomeExecuted     Outcome = iota + 1 // The handler ran under a new claim.
	OutcomeReplayed                        // The stored answer was sent.
	OutcomeResumed                         // The handler went on from an earlier attempt.
	OutcomeNotStored                       // The handler replied without using up the key.
	OutcomeMismatch                        // The key belongs to another request.
	OutcomeInFlight                        // The first request was still running after the wait.
	OutcomeUnknown                         // This attempt or an earlier one may have had an effect, and left no answer.
	OutcomeMissingKey                      // The request had no key.
	OutcomeInvalid                         // The key was malformed, or the body unreadable.
	OutcomeTooLarge                        // The body was over the limit.
	OutcomeUnidentified                    // The caller had no scope.
	OutcomeUnavailable                     // The store failed.
)

var outcomeNames = map[Outcome]string{
	OutcomeExecuted: "executed", OutcomeReplayed: "replayed", OutcomeResumed: "resumed",
	OutcomeNotStored: "not_stored", OutcomeMismatch: "mismatch", OutcomeInFlight: "in_flight",
	OutcomeUnknown: "outcome_unknown", OutcomeMissingKey: "missing_key", OutcomeInvalid: "invalid",
	OutcomeTooLarge: "too_large", OutcomeUnidentified: "unidentified", OutcomeUnavailable: "unavailable",
}

func (o Outcome) String() string { return outcomeNames[o] }

// Observation describes one guarded request. Fields that the request did not get far enough to have are zero.
type Observation struct {
	Outcome Outcome
	Status  int
	Key     string
	Scope   string
	ID      Digest
	// Operation is the Owner of the key's record, if known.
	Operation [16]byte
	// Cached says that the record came from the Cache.
	Cached   bool
	Duration time.Duration
	// Err is the store's failure, the handler's panic or the scope function's error.
	Err error
}

func (x *exchange) report() {
	if x.config.Observe == nil {
		return
	}
	x.seen.Key, x.seen.Scope, x.seen.ID = x.claim.Key, x.claim.Scope, x.claim.ID
	x.seen.Duration = time.Since(x.began)
	x.config.Observe(x.r, x.seen)
}

// fault notes an error that an operator should know of.
func (x *exchange) fault(message string, err error) {
	x.seen.Err = err
	x.config.Logger.ErrorContext(x.r.Context(), "idempotency: "+message, "id", x.claim.ID.String(), "error", err)
}
