package idempotency

import (
	"context"
	"time"
)

// Claim is a handler's view of its request's key. Its methods must be called before the handler returns, and not
// concurrently. They do nothing on a nil Claim, so a handler may also serve requests that have no key.
type Claim struct {
	Key   string
	Scope string
	// ID is the digest of scope, method, path and key.
	ID          Digest
	Fingerprint Digest
	Retention   time.Duration
	// Body is the whole request body, which the handler must not change.
	Body []byte
	// Resumed says that an earlier attempt at this request may have had effects.
	Resumed bool
	// Operation is, in deferred mode, the operation that the handler is asked to resume. Otherwise it is zero.
	Operation [16]byte

	verdict   verdict
	committed [16]byte
	tenure    *tenure
}

// verdict is what a handler's run came to.
type verdict uint8

const (
	undeclared verdict = iota
	final              // The reply is the key's answer.
	noEffect
	unknownEffect
	committed // Deferred: the claim is written, and the answer is not.
	yielded
)

type claimKey struct{}

// ClaimFrom returns the claim of the request that ctx belongs to, or nil if the request passed through unguarded.
func ClaimFrom(ctx context.Context) *Claim {
	claim, _ := ctx.Value(claimKey{}).(*Claim)
	return claim
}

// DownstreamKey is an idempotency key for a call that the handler makes, named by step. It has 32 characters, is
// the same on every attempt at this request, and differs for every other caller, key, request and step.
// It is empty on a nil Claim.
func (c *Claim) DownstreamKey(step string) string {
	if c == nil {
		return ""
	}
	return digestOf("downstream", string(c.ID[:]), string(c.Fingerprint[:]), step).String()
}

// NothingHappened declares that this attempt has had no effect, whatever its status and even if it panics: the reply
// is not stored, and a retry runs. Of NothingHappened, OutcomeUnknown and Final, the last call counts.
func (c *Claim) NothingHappened() { c.declare(noEffect) }

// OutcomeUnknown declares that this attempt may have had an effect that its reply does not settle.
func (c *Claim) OutcomeUnknown() { c.declare(unknownEffect) }

// Final declares that the reply is the key's answer, whatever its status.
func (c *Claim) Final() { c.declare(final) }

// SafeToResume declares, in leased mode, that a retry may run the handler again if this attempt fails or its
// process dies. It writes to the store; [Middleware.Resumable] says the same of every request at no cost.
func (c *Claim) SafeToResume(ctx context.Context) error {
	if c == nil || c.tenure == nil {
		return nil
	}
	return c.tenure.allowResume(ctx)
}

// Committed says, in deferred mode, that the handler's own commit wrote the claim. Its reply is sent as it is.
func (c *Claim) Committed(operation [16]byte) {
	if c == nil {
		return
	}
	c.committed = operation
	if c.verdict != final {
		c.verdict = committed
	}
}

// Stored says, in deferred mode, that the reply is the answer that the handler's commit stored, so it may be cached.
func (c *Claim) Stored() { c.declare(final) }

// Yield says, in deferred mode, that the handler committed nothing and that the store is to decide the reply:
// the claim was lost, or the operation to resume is still running.
func (c *Claim) Yield() { c.declare(yielded) }

func (c *Claim) declare(v verdict) {
	if c != nil {
		c.verdict = v
	}
}
