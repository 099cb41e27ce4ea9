package idempotency

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/semel/semel/keyring"
)

var (
	// ErrLeaseLost means that a key no longer belongs to the lease: it was resumed by another, or released.
	ErrLeaseLost = errors.New("the lease on the idempotency key was lost")
	// ErrTooLarge means that a response is larger than the store can keep.
	ErrTooLarge = errors.New("the response is too large to store")
	// ErrRolledBack means that a transaction is known not to have committed.
	ErrRolledBack = errors.New("the transaction was rolled back")
)

// State is how far a key's request has come.
type State uint8

const (
	// Running is a claim whose lease is live, or that a deferred handler committed.
	Running State = iota + 1
	// Unresolved is a claim whose lease has ended with no answer. It never expires.
	Unresolved
	// Resumable is Unresolved for a handler that is safe to run again.
	Resumable
	// Answered is a claim with a stored response.
	Answered
)

// Record is what a store holds for a key.
type Record struct {
	State       State
	Fingerprint Digest
	// Owner is the token of the lease, or in deferred mode the handler's operation.
	Owner [16]byte
	// Response and Expires are set once Answered. Expires is on this process's clock, and errs early.
	Response Response
	Expires  time.Time
}

// Lease is one attempt's hold on a key.
type Lease struct {
	ID          Digest
	Fingerprint Digest
	// Owner is random, and fences out every earlier holder.
	Owner [16]byte
	// Duration is how long the lease lasts from each write.
	Duration time.Duration
	// Retention is how long the answer will be kept.
	Retention time.Duration
	// Resumable lets a retry take the key over once the lease has ended.
	Resumable bool
	// Request describes the request to an operator.
	Request string
}

// Stuck is a key in the state Unresolved or Resumable.
type Stuck struct {
	ID        Digest    `json:"id"`
	Request   string    `json:"request"`
	Since     time.Time `json:"since"`
	Resumable bool      `json:"resumable"`
}

// Describe sets Request from a Lease.Request that was sealed under the key's ID. A stuck key can outlive the
// encryption key, and must still be listed then.
func (s *Stuck) Describe(ring *keyring.Ring, sealed []byte) {
	if plain, err := ring.Open(sealed, s.ID[:]); err != nil {
		s.Request = "(" + err.Error() + ")"
	} else {
		s.Request = string(plain)
	}
}

// Store keeps keys. Each method is atomic, and durable when it returns; after an error it may or may not have taken
// effect. A record whose retention has passed counts as absent. Package storetest checks an implementation.
type Store interface {
	// Get returns the key's record, or nil if it has none.
	Get(ctx context.Context, id Digest) (*Record, error)
	// Acquire claims a key that has no record.
	Acquire(ctx context.Context, lease Lease) (won bool, err error)
	// Resume takes over a Resumable key if it still belongs to the previous owner.
	Resume(ctx context.Context, lease Lease, previous [16]byte) (won bool, err error)
	// Renew writes the lease's Duration and Resumable; zero or less ends it. It needs an unanswered key with the
	// same Owner, even if the lease has ended, and otherwise returns ErrLeaseLost.
	Renew(ctx context.Context, lease Lease) error
	// Complete stores the answer, on the same terms as Renew. The owner may repeat it, which changes nothing.
	Complete(ctx context.Context, lease Lease, response Response) error
	// Release forgets the key if it is unanswered and has the lease's Owner.
	Release(ctx context.Context, lease Lease) error

	// Stuck lists, for an operator, the keys whose lease has ended with no answer.
	Stuck(ctx context.Context) iter.Seq2[Stuck, error]
	// ReleaseStuck forgets such a key, so that its next retry runs. It leaves any other key alone.
	ReleaseStuck(ctx context.Context, id Digest) (released bool, err error)
}

// Transactor is a Store that can claim a key inside a transaction.
type Transactor interface {
	// Begin starts a transaction that holds the claim, and that the database may end once it has been idle for the
	// lease's Duration. It returns nil if the key has a record or another transaction holds it.
	Begin(ctx context.Context, lease Lease) (Transaction, error)
}

// Transaction holds a claim and a handler's writes.
type Transaction interface {
	// Attach returns a context in which the handler can find the transaction.
	Attach(ctx context.Context) context.Context
	// Commit stores the answer with the handler's writes. Any error but ErrRolledBack leaves the outcome open.
	Commit(ctx context.Context, response Response) error
	// Rollback undoes everything. After Commit it does nothing.
	Rollback(ctx context.Context)
}

// Cache stands in front of a Store. It has no errors: a cache in trouble knows nothing, quickly.
type Cache interface {
	// Enter looks for the key's answer and, if there is none, tries to lock the key.
	Enter(ctx context.Context, id Digest) Visit
}

// Visit is what a Cache knows of a key.
type Visit struct {
	// Answer is an Answered record that has not expired, or nil.
	Answer *Record
	// Busy says that another request holds the lock. It is only advice.
	Busy bool
	// Leave, if not nil, takes the answer to keep, or nil to unlock. It must not block. It is called once, or after
	// a Busy visit at most once.
	Leave func(answer *Record)
}
