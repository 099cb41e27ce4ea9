// Package webhook delivers a merchant's events to its endpoints. Each endpoint follows the event journal with a
// cursor, in one outbox job that exists only while it has work. So payments pay nothing for webhooks, and an
// endpoint, however slow, holds one slot.
package webhook

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/outbox"
	"github.com/semel/semel/internal/store"
)

// The prefixes of ids.
const (
	Prefix           id.Prefix = "webhook"
	AttemptPrefix    id.Prefix = "attempt"
	redeliveryPrefix id.Prefix = "redelivery"
)

// Service manages endpoints and, in a node, delivers to them.
type Service struct {
	store  *store.Store
	feed   *feed.Feed
	client *egress.Client
	worker *outbox.Worker
}

// New registers the delivery job with worker. Nothing is sent until Dispatch runs.
func New(s *store.Store, events *feed.Feed, client *egress.Client, worker *outbox.Worker) *Service {
	service := &Service{store: s, feed: events, client: client, worker: worker}
	worker.Register(outbox.Kind{Name: jobKind, Lease: lease, Slots: 512, Handle: service.deliver})
	return service
}

// Endpoint is a webhook endpoint as users see it.
type Endpoint struct {
	ID             string    `json:"id"`
	URL            string    `json:"url"`
	Events         []string  `json:"events" doc:"The types that are sent. Empty means all."`
	Status         string    `json:"status" enum:"enabled,failing,disabled" doc:"failing means that the last attempts all failed; it is still tried."`
	DisabledReason string    `json:"disabled_reason,omitzero"`
	FailingSince   time.Time `json:"failing_since,omitzero"`
	Backlog        int64     `json:"backlog" doc:"Events that have not had their turn, counted before the filter."`
	Retrying       int64     `json:"retrying" doc:"Events that failed and will be tried again. The count stops at 10,000."`
	Missed         int64     `json:"missed" doc:"Events that expired before their turn, counted before the filter."`
	CreatedAt      time.Time `json:"created_at"`
	Secret         string    `json:"secret,omitzero" doc:"Signs the requests. It is shown only when it is made."`
}

// endpoint is a row of webhook_endpoints.
type endpoint struct {
	id       id.ID
	merchant int32
	url      string
	events   []string
	sealed   []byte
	version  int32
	disabled string
	cursor   store.Cursor
	missed   int64
	health
	backlog, retrying int64
}

// secret is a signing key. Those that were rotated out have an end.
type secret struct {
	Key   egress.Secret `json:"key"`
	Until time.Time     `json:"until,omitzero"`
}

// The columns of an endpoint, without and with the counts that only people need.
const (
	endpointColumns = `id, merchant, url, events, secrets, version, coalesce(disabled, ''), epoch, position, missed, failing_since, down, paused_until`
	uncounted       = endpointColumns + `, 0, 0`
	counted         = endpointColumns + `,
		(SELECT coalesce(max(position), 0) FROM semel.events WHERE merchant = e.merchant) - semel.resume_position('events', merchant, epoch, position),
		(SELECT count(*) FROM (SELECT FROM semel.webhook_retries WHERE endpoint = e.id LIMIT 10000) first)`
)

func scanEndpoint(row pgx.CollectableRow) (*endpoint, error) {
	var (
		e                         endpoint
		failingSince, pausedUntil zeronull.Timestamptz
	)
	err := row.Scan((*[16]byte)(&e.id), &e.merchant, &e.url, &e.events, &e.sealed, &e.version, &e.disabled, &e.cursor.Epoch,
		&e.cursor.Position, &e.missed, &failingSince, &e.Down, &pausedUntil, &e.backlog, &e.retrying)
	e.FailingSince, e.PausedUntil = time.Time(failingSince).UTC(), time.Time(pausedUntil)
	return &e, err
}

func (e *endpoint) view() Endpoint {
	status := "enabled"
	if e.disabled != "" {
		status = "disabled"
	} else if !e.FailingSince.IsZero() {
		status = "failing"
	}
	return Endpoint{
		ID: Prefix.Format(e.id), URL: e.url, Events: e.events, Status: status, DisabledReason: e.disabled,
		FailingSince: e.FailingSince, Backlog: e.backlog, Retrying: e.retrying, Missed: e.missed, CreatedAt: e.id.Time(),
	}
}

func (s *Service) load(ctx context.Context, columns string, merchant int32, endpointID id.ID) (*endpoint, error) {
	return store.QueryOne(ctx, s.store.Pool, scanEndpoint,
		`SELECT `+columns+` FROM semel.webhook_endpoints e WHERE id = $1 AND merchant = $2 AND NOT deleted`, [16]byte(endpointID), merchant)
}

// find loads an endpoint by its public id. One that is malformed names nothing.
func (s *Service) find(ctx context.Context, merchant int32, endpointID string) (*endpoint, error) {
	parsed, _ := Prefix.Parse(endpointID)
	e, err := s.load(ctx, counted, merchant, parsed)
	if err != nil {
		return nil, fmt.Errorf("webhook endpoint: %w", err)
	}
	return e, nil
}

// secrets opens those of an endpoint's keys that still sign, newest first.
func (s *Service) secrets(e *endpoint, now time.Time) (secrets []secret, err error) {
	plain, err := s.store.Ring.Open(e.sealed, e.id[:])
	if err == nil {
		err = json.Unmarshal(plain, &secrets)
	}
	return slices.DeleteFunc(secrets, func(old secret) bool { return !old.Until.IsZero() && !old.Until.After(now) }), err
}

func (s *Service) seal(e *endpoint, secrets []secret) error {
	plain, err := json.Marshal(secrets)
	e.sealed = s.store.Ring.Seal(plain, e.id[:])
	return err
}

// Endpoint returns one of a merchant's endpoints.
func (s *Service) Endpoint(ctx context.Context, merchant int32, endpointID string) (Endpoint, error) {
	e, err := s.find(ctx, merchant, endpointID)
	if err != nil {
		return Endpoint{}, err
	}
	return e.view(), nil
}

// Endpoints lists a merchant's endpoints, newest first.
func (s *Service) Endpoints(ctx context.Context, merchant int32, window store.Window) ([]Endpoint, error) {
	from, before := window.Bounds()
	return store.Query(ctx, s.store.Pool, func(row pgx.CollectableRow) (Endpoint, error) {
		e, err := scanEndpoint(row)
		return e.view(), err
	}, `SELECT `+counted+` FROM semel.webhook_endpoints e
		WHERE merchant = $1 AND id >= $2 AND id < $3 AND NOT deleted ORDER BY id DESC LIMIT $4`, merchant, [16]byte(from), [16]byte(before), window.Limit)
}
