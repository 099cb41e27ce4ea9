// Package inbox makes a consumer act once on what Semel delivers at least once. An Inbox runs a handler once for
// each event, and a Barrier once for each call of a saga. Both record that in the same PostgreSQL transaction as the
// handler's own writes, so after any crash either both have happened or neither has.
package inbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/backoff"
)

// ErrMalformed means that a payload is not an event, so that handling it again cannot help.
var ErrMalformed = errors.New("inbox: not a Semel event")

// Event is one change to a payment, saga or discrepancy.
type Event struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Merchant string `json:"merchant"`
	// Subject is the id of the payment, saga or discrepancy, and Sequence counts its events from 1.
	Subject   string    `json:"subject"`
	Sequence  int       `json:"sequence"`
	Position  string    `json:"position"`
	CreatedAt time.Time `json:"created_at"`
	// Data is the object after the change.
	Data jsontext.Value `json:"data"`

	// Latest is the subject's highest Sequence that the consumer had handled before this event, or 0.
	Latest int `json:"-"`
}

// Stale reports whether a later event of the subject has been handled, so that Data may be out of date.
func (e Event) Stale() bool { return e.Sequence < e.Latest }

// Early reports whether earlier events of the subject have not been handled: they are still on their way, or a
// filter leaves them out.
func (e Event) Early() bool { return e.Sequence > e.Latest+1 }

// Handler acts on an event by writing through tx. If it fails, nothing is kept and the event comes again.
type Handler func(ctx context.Context, tx pgx.Tx, event Event) error

// Inbox is one consumer. It is safe for concurrent use, from any number of processes and sources.
type Inbox struct {
	// Logger gets the failures that are retried. The default is slog's.
	Logger *slog.Logger

	db       DB
	consumer string
	handler  Handler
}

// New returns the inbox of a named consumer. Each name handles every event once. Call Migrate first.
func New(db DB, consumer string, handler Handler) *Inbox {
	return &Inbox{Logger: slog.Default(), db: db, consumer: consumer, handler: handler}
}

// Handle runs the handler on an event's JSON, unless it has before. One subject's events are handled one at a time.
func (i *Inbox) Handle(ctx context.Context, payload []byte) (ran bool, err error) {
	var event Event
	if json.Unmarshal(payload, &event) != nil || event.ID == "" || event.Subject == "" || event.Sequence < 1 {
		return false, ErrMalformed
	}
	err = pgx.BeginFunc(ctx, i.db, func(tx pgx.Tx) error {
		// The second statement sees what the lock's last holder committed.
		var batch pgx.Batch
		batch.Queue(`SELECT pg_advisory_xact_lock(hashtext('inbox ' || $1), hashtext($2))`, i.consumer, event.Subject)
		batch.Queue(`
			WITH recorded AS (INSERT INTO inbox.events VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING id)
			SELECT EXISTS (SELECT FROM recorded), coalesce(max(sequence), 0) FROM inbox.events WHERE consumer = $1 AND subject = $2`,
			i.consumer, event.Subject, event.ID, event.Sequence).QueryRow(func(row pgx.Row) error { return row.Scan(&ran, &event.Latest) })
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil || !ran {
			return err
		}
		return i.handler(ctx, tx, event)
	})
	if err != nil {
		return false, fmt.Errorf("inbox: event %s: %w", event.ID, err)
	}
	return ran, nil
}

// Insist is Handle for a source that must stay in order. It tries until it succeeds, and fails only with
// ErrMalformed or when ctx ends.
func (i *Inbox) Insist(ctx context.Context, payload []byte) error {
	return i.retry(ctx, func() error {
		_, err := i.Handle(ctx, payload)
		return err
	})
}

func (i *Inbox) retry(ctx context.Context, try func() error) error {
	for tries := 0; ; tries++ {
		err := try()
		if err == nil || errors.Is(err, ErrMalformed) || errors.As(err, new(*FeedError)) {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		i.Logger.Warn("inbox: trying again", "consumer", i.consumer, "error", err)
		backoff.Sleep(ctx, backoff.Delay(tries, 100*time.Millisecond, 30*time.Second, rand.Uint64()))
	}
}

// Webhook returns the handler of a webhook endpoint. Give it two secrets while one is rotated out.
func (i *Inbox) Webhook(secrets ...string) (http.Handler, error) {
	verifier, err := newVerifier(secrets)
	if err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, signed := verifier.read(w, r)
		if !signed {
			return
		}
		switch _, err := i.Handle(r.Context(), body); {
		case errors.Is(err, ErrMalformed):
			http.Error(w, "not a Semel event", http.StatusBadRequest)
		case err != nil:
			i.Logger.Warn("inbox: Semel will send the event again", "consumer", i.consumer, "error", err)
			http.Error(w, "the event was not handled", http.StatusInternalServerError)
		default:
			w.WriteHeader(http.StatusNoContent)
		}
	}), nil
}

// Prune forgets the events that were handled longer ago than age. Any of them that comes again is handled again, so
// keep them for longer than Semel and Kafka do.
func (i *Inbox) Prune(ctx context.Context, age time.Duration) (forgotten int64, err error) {
	err = pgx.BeginFunc(ctx, i.db, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `DELETE FROM inbox.events WHERE consumer = $1 AND handled_at < now() - $2::interval`, i.consumer, age)
		forgotten = tag.RowsAffected()
		return err
	})
	return forgotten, err
}
