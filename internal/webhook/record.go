package webhook

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"
	"unicode"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/store"
)

// retry is a row of webhook_retries.
type retry struct {
	Endpoint      uuid.UUID `json:"endpoint"`
	Position      int64     `json:"position"`
	DueAt         time.Time `json:"due_at,omitzero"`
	FirstFailedAt time.Time `json:"first_failed_at,omitzero"`
	Tries         int32     `json:"tries"`
}

type attemptRow struct {
	Endpoint      uuid.UUID `json:"endpoint"`
	ID            uuid.UUID `json:"id"`
	Event         uuid.UUID `json:"event"`
	NextAttemptAt time.Time `json:"next_attempt_at,omitzero"`
	Number        int32     `json:"number"`
	DurationMs    int64     `json:"duration_ms"`
	Status        int       `json:"status"`
	EventType     string    `json:"event_type"`
	Detail        string    `json:"detail"`
}

type progressRow struct {
	ID       uuid.UUID `json:"id"`
	Version  int32     `json:"version"`
	Epoch    int64     `json:"epoch"`
	Position int64     `json:"position"`
	Missed   int64     `json:"missed"`
	Disabled string    `json:"disabled,omitzero"`
	health
}

var (
	// What a round learned about the receiver does not count if the endpoint was edited meanwhile.
	saveProgress = &store.Statement{Rank: 1, SQL: `
		UPDATE semel.webhook_endpoints e SET epoch = r.epoch, position = r.position, missed = e.missed + r.missed, down = r.down,
		    failing_since = CASE WHEN e.version = r.version THEN r.failing_since ELSE e.failing_since END,
		    paused_until = CASE WHEN e.version = r.version THEN r.paused_until END,
		    disabled = CASE WHEN e.version = r.version THEN r.disabled ELSE e.disabled END
		FROM json_populate_recordset(NULL::semel.webhook_endpoints, $1) r WHERE e.id = r.id`}
	saveRedelivery = &store.Statement{Rank: 3, SQL: `
		WITH r AS (SELECT * FROM json_populate_recordset(NULL::semel.webhook_redeliveries, $1)), finished AS (
			DELETE FROM semel.webhook_redeliveries w USING r WHERE (w.endpoint, w.id) = (r.endpoint, r.id) AND r.position >= r.last_position
		) UPDATE semel.webhook_redeliveries w SET position = r.position FROM r
		WHERE (w.endpoint, w.id) = (r.endpoint, r.id) AND r.position < r.last_position`}
	deleteRetry = &store.Statement{Rank: 3, SQL: `
		DELETE FROM semel.webhook_retries w USING json_populate_recordset(NULL::semel.webhook_retries, $1) r
		WHERE (w.endpoint, w.position) = (r.endpoint, r.position)`}
	// A round may hold an event twice, if it is also being redelivered.
	putRetry = &store.Statement{Rank: 4, SQL: `
		INSERT INTO semel.webhook_retries
		SELECT DISTINCT ON (endpoint, position) * FROM json_populate_recordset(NULL::semel.webhook_retries, $1)
		ON CONFLICT (endpoint, position) DO UPDATE SET due_at = excluded.due_at, first_failed_at = excluded.first_failed_at, tries = excluded.tries`}
	insertAttempt = &store.Statement{Rank: 4, SQL: `
		INSERT INTO semel.webhook_attempts SELECT * FROM json_populate_recordset(NULL::semel.webhook_attempts, $1)`}
)

// conclude turns a round that has been sent into what must commit together: the cursors, a retry for each event that
// they pass undelivered, and the log.
func (r *round) conclude(now time.Time) *store.Change {
	change, failingSince := &store.Change{Merchant: r.merchant}, r.FailingSince
	write := func(w store.Write) { change.Writes = append(change.Writes, w) }
	audit := func(action, detail string) {
		slog.Warn("webhook endpoint needs attention", "endpoint", Prefix.Format(r.id), "what", action, "detail", detail)
		change.Audits = append(change.Audits, store.Audit{Actor: store.System, Action: action, Subject: r.id, Detail: detail})
	}
	if r.health, r.disabled = r.after(r.tally, now); r.disabled != "" {
		audit("webhook.disable", r.disabled)
	}
	if r.expired > 0 {
		audit("webhook.miss", fmt.Sprintf("%d events expired before their turn", r.expired))
	}
	if !failingSince.IsZero() && r.tally.succeeded > 0 {
		write(hasten(r.id, failingSince))
		r.more = true
	}
	write(store.NewWrite(saveProgress, r.id, progressRow{uuid.UUID(r.id), r.version, r.cursor.Epoch, r.fresh.reached(), r.expired, r.disabled, r.health}))
	if r.redelivery.Last > 0 {
		r.redelivery.Position = r.again.reached()
		write(store.NewWrite(saveRedelivery, r.id, r.redelivery))
	}
	for _, position := range r.dropped {
		write(store.NewWrite(deleteRetry, r.id, retry{Endpoint: uuid.UUID(r.id), Position: position}))
	}
	for _, from := range []*source{&r.retries, &r.again, &r.fresh} {
		for _, d := range from.deliveries[:from.started] {
			next := r.retryOf(d, now)
			if !next.DueAt.IsZero() {
				write(store.NewWrite(putRetry, r.id, next))
			} else if from != &r.fresh {
				write(store.NewWrite(deleteRetry, r.id, next))
			}
			if !d.sentAt.IsZero() {
				write(store.NewWrite(insertAttempt, r.id, r.attemptOf(d, next)))
			}
		}
	}
	return change
}

// retryOf has no DueAt if the event is delivered or given up.
func (r *round) retryOf(d *delivery, now time.Time) retry {
	next := retry{Endpoint: uuid.UUID(r.id), Position: d.event.Position, FirstFailedAt: d.firstFailed, Tries: d.tries + 1}
	if next.FirstFailedAt.IsZero() {
		next.FirstFailedAt = now
	}
	switch {
	case d.sentAt.IsZero():
		next.Tries, next.DueAt = d.tries, now
	case d.reply.OK():
		next.FirstFailedAt = time.Time{}
	case r.disabled != "":
		next.DueAt = now // It waits for the endpoint to be enabled.
	default:
		next.DueAt = nextTry(next.Tries, next.FirstFailedAt, now, rand.Uint64())
	}
	return next
}

func (r *round) attemptOf(d *delivery, next retry) attemptRow {
	row := attemptRow{
		Endpoint: uuid.UUID(r.id), ID: uuid.UUID(id.New(d.sentAt)), Event: uuid.UUID(d.event.ID), NextAttemptAt: next.DueAt,
		Number: next.Tries, DurationMs: d.took.Milliseconds(), Status: d.reply.Status, EventType: d.event.Type,
	}
	result := "delivered"
	if !d.reply.OK() {
		if result, row.Detail = "failed", excerpt(string(d.reply.Body)); d.err != nil {
			row.Detail = excerpt(d.err.Error())
		}
		if next.DueAt.IsZero() {
			result = "given_up"
			slog.Warn("gave up a webhook delivery", "endpoint", Prefix.Format(r.id), "event", id.Event.Format(d.event.ID))
		}
	}
	attemptSeconds.WithLabelValues(result).Observe(d.took.Seconds())
	return row
}

// excerpt makes the start of a stranger's text fit to store and to print.
func excerpt(text string) string {
	const longest = 300
	printable := strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
	runes := []rune(strings.TrimSpace(pan.Redact(printable)))
	return string(runes[:min(len(runes), longest)])
}
