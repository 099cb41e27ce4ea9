package insight

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/webhook"
)

const (
	// mostMoments bounds each source of a timeline.
	mostMoments = 500
	// mostRecords bounds the audit records that are read, most of which a storm of replays would be.
	mostRecords = 20_000
)

// Moment is one line of a timeline.
type Moment struct {
	At time.Time `json:"at"`
	// Source is request, replay, refusal, processor, operator, semel, ledger, event or delivery.
	Source string `json:"source"`
	What   string `json:"what"`
	Detail string `json:"detail,omitzero"`
	Actor  string `json:"actor,omitzero"`
	// Times counts identical requests. At is the first of them.
	Times          int64  `json:"times"`
	RequestID      string `json:"request_id,omitzero"`
	IdempotencyKey string `json:"idempotency_key,omitzero"`
	Event          string `json:"event,omitzero"`
	Endpoint       string `json:"endpoint,omitzero"`
	Failed         bool   `json:"failed,omitzero"`
}

// Timeline is all that is recorded about a payment or saga, oldest first.
type Timeline struct {
	Moments []Moment `json:"moments"`
	// Cut says that a source had more than was read.
	Cut bool `json:"cut"`
}

// Timeline merges the audit log, the ledger, the events and their deliveries.
func (i *Insight) Timeline(ctx context.Context, merchant *store.Merchant, subject id.ID) (timeline Timeline, _ error) {
	for _, read := range []func(context.Context, *store.Merchant, id.ID) ([]Moment, error){i.records, i.entries, i.events, i.deliveries} {
		moments, err := read(ctx, merchant, subject)
		if err != nil {
			return timeline, err
		}
		var total int64
		for _, moment := range moments {
			total += moment.Times
			moment.At = moment.At.UTC().Truncate(time.Millisecond)
			timeline.Moments = append(timeline.Moments, moment)
		}
		timeline.Cut = timeline.Cut || len(moments) == mostMoments || total >= mostRecords
	}
	// One commit's rows share their time, and keep the order of the sources.
	slices.SortStableFunc(timeline.Moments, func(a, b Moment) int { return a.At.Compare(b.At) })
	return timeline, nil
}

func (i *Insight) records(ctx context.Context, merchant *store.Merchant, subject id.ID) ([]Moment, error) {
	return store.Query(ctx, i.services.Store.Pool, func(row pgx.CollectableRow) (m Moment, err error) {
		var (
			request *int64
			changed bool
		)
		err = row.Scan(&m.At, &m.What, &m.Actor, &m.IdempotencyKey, &m.Detail, &m.Times, &request, &changed)
		if request != nil && m.Times == 1 {
			m.RequestID = store.FormatRequestID(*request)
		}
		m.Source = sourceOf(m, changed)
		return m, err
	}, `SELECT min(at), action, actor, coalesce(idempotency_key, ''), detail, count(*), min(request_id), count(version) > 0
		FROM (SELECT * FROM semel.audit_records WHERE subject = $1 LIMIT $3) a WHERE merchant = $2
		GROUP BY action, actor, idempotency_key, detail, CASE WHEN version IS NOT NULL OR idempotency_key IS NULL THEN position END
		ORDER BY min(position) LIMIT $4`, [16]byte(subject), merchant.Number, mostRecords, mostMoments)
}

func sourceOf(m Moment, changed bool) string {
	outcome, _, _ := strings.Cut(m.Detail, ":")
	switch {
	case strings.HasPrefix(m.Actor, store.Operator("").Name):
		return "operator"
	case m.Actor == "processor" || m.What == "payment.call" || m.What == "payment.look_up":
		return "processor"
	case m.IdempotencyKey == "" && m.RequestID == "":
		return "semel"
	case !changed && (outcome == "replayed" || outcome == "in_flight"):
		return "replay"
	case !changed && (outcome == "refused" || outcome == "mismatch"):
		return "refusal"
	}
	return "request"
}

func (i *Insight) entries(ctx context.Context, merchant *store.Merchant, subject id.ID) (moments []Moment, _ error) {
	entries, err := i.services.Books.Entries(ctx, merchant, books.EntryFilter{Subject: subject, Limit: mostMoments})
	for _, e := range entries {
		moments = append(moments, Moment{
			At: e.BookedAt, Source: "ledger", Times: 1, What: fmt.Sprint(e.Kind, " ", money.Money{Amount: e.Amount, Currency: e.Currency}),
			Detail: fmt.Sprintf("entry %d: debit %s, credit %s", e.Number, e.Lines[0].Account, e.Lines[1].Account),
		})
	}
	return moments, err
}

// events reads the rows' own time, which is their commit's. That in an event's JSON is a little earlier.
func (i *Insight) events(ctx context.Context, merchant *store.Merchant, subject id.ID) ([]Moment, error) {
	return store.Query(ctx, i.services.Store.Pool, func(row pgx.CollectableRow) (Moment, error) {
		var eventID [16]byte
		m := Moment{Source: "event", Times: 1}
		err := row.Scan(&eventID, &m.At, &m.What)
		m.Event = id.Event.Format(eventID)
		return m, err
	}, `SELECT id, created_at, type FROM (SELECT * FROM semel.events WHERE id BETWEEN $1 AND $2 ORDER BY id LIMIT $4) e WHERE merchant = $3`,
		[16]byte(subject), [16]byte(subject.LastChild()), merchant.Number, mostMoments)
}

func (i *Insight) deliveries(ctx context.Context, merchant *store.Merchant, subject id.ID) (moments []Moment, _ error) {
	attempts, err := i.services.Webhooks.Attempts(ctx, merchant.Number, webhook.AttemptFilter{Window: store.Window{Limit: mostMoments}, Subject: subject})
	for _, a := range slices.Backward(attempts) {
		detail := fmt.Sprintf("try %d, %d ms", a.Number, a.DurationMs)
		if a.ResponseStatus != 0 {
			detail += fmt.Sprintf(", HTTP %d", a.ResponseStatus)
		}
		if a.Detail != "" {
			detail += ": " + a.Detail
		}
		moments = append(moments, Moment{
			At: a.CreatedAt, Source: "delivery", Times: 1, What: a.EventType, Detail: detail, Event: a.Event, Endpoint: a.Endpoint, Failed: !a.Succeeded,
		})
	}
	return moments, err
}

// NewestRecords reads the end of a merchant's audit log, or for 0 the installation's, newest first.
func (i *Insight) NewestRecords(ctx context.Context, merchant int32, limit int) ([]store.AuditRecord, error) {
	s := i.services.Store
	head, err := store.QueryOne(ctx, s.Pool, pgx.RowTo[int64], "SELECT coalesce(max(position), 0) FROM semel.audit_records WHERE merchant = $1", merchant)
	if err != nil {
		return nil, err
	}
	after := store.Cursor{Epoch: s.Directory().Epoch.Number, Position: max(head-int64(limit), 0)}
	records, err := s.AuditRecords(ctx, merchant, store.AuditFilter{After: after, Limit: limit})
	slices.Reverse(records)
	return records, err
}

// TimelineOf is Timeline for the public id of any merchant's payment or saga.
func (i *Insight) TimelineOf(ctx context.Context, publicID string) (Timeline, error) {
	var number int32
	subject, err := id.Saga.Parse(publicID)
	if err == nil {
		s, err := i.services.Sagas.Any(ctx, subject)
		if err != nil {
			return Timeline{}, err
		}
		number = s.Merchant
	} else {
		subject, _ = id.Payment.Parse(publicID) // A malformed id names nothing.
		p, err := i.services.Store.AnyPayment(ctx, subject)
		if err != nil {
			return Timeline{}, err
		}
		number = p.Merchant
	}
	merchant, err := i.services.Store.Merchant(ctx, number)
	if err != nil {
		return Timeline{}, err
	}
	return i.Timeline(ctx, merchant, subject)
}
