package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/payment"
)

// A change that fails with one of the first three wrote nothing.
var (
	// ErrClaimLost means that another request holds the idempotency key.
	ErrClaimLost = errors.New("the idempotency key is already claimed")
	// ErrStale means that what the change was decided on has moved: load it again.
	ErrStale = errors.New("changed by somebody else meanwhile")
	// ErrFenced means that the lease has passed to somebody else.
	ErrFenced = errors.New("the lease has been taken over")
	// ErrUnavailable means that the database is overloaded or unreachable. A commit that fails with it may or may
	// not have happened, so nothing may be done on its strength.
	ErrUnavailable = errors.New("the database is unavailable")
	// ErrNotFound means that no such row exists for the merchant.
	ErrNotFound = errors.New("not found")
)

// Change is everything that must commit together, for one merchant. Any of its parts may be empty.
type Change struct {
	Merchant int32
	// Claim takes an idempotency key. It also marks the change as new work, which overload refuses first.
	Claim   *Claim
	Answers []Answer
	// Payment is stored if its Version is 1, or one more than the stored one.
	Payment *payment.Payment
	Writes  []Write
	Jobs    []JobWrite
	Events  []Event
	Entries []ledger.Entry
	Audits  []Audit
}

// Claim ties an idempotency key to the operation that its request starts.
type Claim struct {
	Key         *idempotency.Claim
	OperationID id.ID
	// Response is set when the request is answered in this same commit.
	Response *idempotency.Response
}

// Answer stores the final response under an open claim, if that claim is still the operation's.
type Answer struct {
	Key         idempotency.Digest
	OperationID id.ID
	Response    idempotency.Response
}

// Statement is SQL that joins the group commit. It runs once for a batch, with the rows of all its Writes as a
// JSON array in $1, sorted by their IDs. It is planned with sequential scans and hash and merge joins turned off.
type Statement struct {
	SQL string
	// Guard statements return one uuid[] value: the IDs of the Writes that lost, which fail with ErrStale.
	Guard bool
	// Rank orders a batch's statements, lowest first.
	Rank int
}

// Write is one row for a Statement.
type Write struct {
	Statement *Statement
	// ID names the row. Under a guard, one batch holds at most one change for an ID; the others are stale.
	ID  id.ID
	Row jsontext.Value
}

// NewWrite encodes row for a statement. It panics on a type that JSON cannot hold, which is a bug.
func NewWrite[Row any](statement *Statement, rowID id.ID, row Row) Write {
	return Write{Statement: statement, ID: rowID, Row: mustMarshal(row)}
}

// Event is an event ready to be stored.
type Event struct {
	id                 id.ID
	aggregate, subject string
	eventType          string
	payload            []byte
}

// EventHead is what an event says besides its data.
type EventHead struct {
	// Merchant is the public id.
	Merchant string
	// Aggregate names the kind of subject, such as "payment", and so the Kafka topic.
	Aggregate string
	Prefix    id.Prefix
	// Subject must not be a child id.
	Subject  id.ID
	Sequence int32
	Type     string
	At       time.Time
}

// Envelope is an event's JSON.
type Envelope[Data any] struct {
	Position  string    `json:"position,omitzero" required:"true" doc:"Pass it as after= to read on from this event."`
	ID        string    `json:"id" doc:"The same on every delivery."`
	Type      string    `json:"type" example:"payment.captured"`
	Merchant  string    `json:"merchant"`
	Subject   string    `json:"subject" doc:"The id of the payment, saga or discrepancy."`
	Sequence  int32     `json:"sequence" doc:"Counts the subject's events from 1."`
	CreatedAt time.Time `json:"created_at"`
	Data      Data      `json:"data" doc:"The object after the change."`
}

// NewEvent encodes an event. Its data is stored in clear, so it must hold no secret.
func NewEvent[Data any](head EventHead, data Data) Event {
	event := Event{
		id:        head.Subject.Child(uint16(head.Sequence), uint16(rand.Uint32())),
		aggregate: head.Aggregate, subject: head.Prefix.Format(head.Subject), eventType: head.Type,
	}
	event.payload = mustMarshal(&Envelope[Data]{
		ID: id.Event.Format(event.id), Type: head.Type, Merchant: head.Merchant, Subject: event.subject,
		Sequence: head.Sequence, CreatedAt: head.At.UTC().Truncate(time.Millisecond), Data: data,
	})
	return event
}

// Audit is one line of the audit log.
type Audit struct {
	Actor
	Action  string
	Subject id.ID
	// Version is the subject's, for the record of the commit that made it.
	Version int32
	Detail  string
}

// Actor is who caused a change: an API key's id, "operator:" and a name, "processor" or "semel".
type Actor struct {
	Name           string
	RequestID      int64
	IdempotencyKey string
}

// System is the actor of Semel's own work.
var System = Actor{Name: "semel"}

// Operator is the actor for a person at the console or the command line.
func Operator(name string) Actor { return Actor{Name: "operator:" + name} }

// mustMarshal encodes our own types. Text from outside may be any bytes, and must not stop a commit.
func mustMarshal[Value any](value Value) []byte {
	encoded, err := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(fmt.Sprintf("store: cannot encode %T: %v", value, err))
	}
	return encoded
}

// storable makes text from outside acceptable to PostgreSQL.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}
