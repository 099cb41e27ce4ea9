package webhook

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
)

// Limits.
const (
	MaxEndpoints    = 50
	MaxOverlap      = 7 * 24 * time.Hour
	maxSecrets      = 5
	maxRedeliveries = 1000
)

// InvalidError is a request that cannot be granted as it stands.
type InvalidError struct{ Field, Reason string }

func (e *InvalidError) Error() string { return e.Field + ": " + e.Reason }

// Edit is a change that has been checked and not yet committed, so that the API can add its idempotency claim.
type Edit[Result any] struct {
	Result   Result
	Endpoint id.ID

	store          *store.Store
	merchant       int32
	action, detail string
	writes         []store.Write
}

// Change is the edit with its audit record. Committing it fails with store.ErrStale if another edit came first.
func (e Edit[Result]) Change(by store.Actor) *store.Change {
	return &store.Change{Merchant: e.merchant, Writes: e.writes, Audits: []store.Audit{{Actor: by, Action: e.action, Subject: e.Endpoint, Detail: e.detail}}}
}

// Commit applies the edit.
func (e Edit[Result]) Commit(by store.Actor) (Result, error) {
	return e.Result, e.store.Commit(e.Change(by))
}

// A new endpoint starts after the merchant's newest event.
var insertEndpoint = &store.Statement{SQL: `
	INSERT INTO semel.webhook_endpoints (id, merchant, url, events, secrets, epoch, position)
	SELECT id, merchant, url, events, decode(secrets, 'base64'), semel.current_epoch(),
	       (SELECT coalesce(max(position), 0) FROM semel.events WHERE merchant = r.merchant)
	FROM json_to_recordset($1) r (id uuid, merchant integer, url text, events text[], secrets text)`}

// Any edit ends a pause. A fresh start also forgets the failures so far.
var updateEndpoint = &store.Statement{Guard: true, SQL: `
	WITH r AS (
		SELECT * FROM json_to_recordset($1) r (id uuid, url text, events text[], secrets text, version integer, disabled text, deleted boolean, fresh boolean)
	), written AS (
		UPDATE semel.webhook_endpoints e
		SET url = r.url, events = r.events, secrets = decode(r.secrets, 'base64'), version = e.version + 1, disabled = r.disabled,
		    deleted = r.deleted, paused_until = NULL, failing_since = CASE WHEN NOT r.fresh THEN e.failing_since END
		FROM r WHERE e.id = r.id AND e.version = r.version RETURNING e.id
	) SELECT ARRAY(SELECT id FROM r EXCEPT SELECT id FROM written)`}

var hastenRetries = &store.Statement{Rank: 2, SQL: `
	UPDATE semel.webhook_retries w SET due_at = now()
	FROM json_to_recordset($1) r (endpoint uuid, since timestamptz), LATERAL (
		SELECT position FROM semel.webhook_retries
		WHERE endpoint = r.endpoint AND due_at > now() AND first_failed_at >= r.since ORDER BY due_at LIMIT 5000
	) waiting WHERE w.endpoint = r.endpoint AND w.position = waiting.position`}

// hasten makes due the retries of events that have failed since a moment.
func hasten(endpointID id.ID, since time.Time) store.Write {
	return store.NewWrite(hastenRetries, endpointID, struct {
		Endpoint uuid.UUID `json:"endpoint"`
		Since    time.Time `json:"since"`
	}{uuid.UUID(endpointID), since})
}

type endpointRow struct {
	ID       uuid.UUID `json:"id"`
	Merchant int32     `json:"merchant"`
	URL      string    `json:"url"`
	Events   []string  `json:"events"`
	Secrets  []byte    `json:"secrets,omitzero"`
	Version  int32     `json:"version"`
	Disabled string    `json:"disabled,omitzero"`
	Deleted  bool      `json:"deleted"`
	Fresh    bool      `json:"fresh"`
}

func (s *Service) edit(e *endpoint, statement *store.Statement, action string) Edit[Endpoint] {
	// The rest of a URL may hold a token.
	target, _ := url.Parse(e.url)
	view := e.view()
	return Edit[Endpoint]{
		Result: view, Endpoint: e.id, store: s.store, merchant: e.merchant, action: action, detail: target.Host + ", " + view.Status,
		writes: []store.Write{store.NewWrite(statement, e.id, endpointRow{
			uuid.UUID(e.id), e.merchant, e.url, e.events, e.sealed, e.version, e.disabled, e.sealed == nil, e.FailingSince.IsZero(),
		})},
	}
}

// Settings changes those of an endpoint's settings that are not zero.
type Settings struct {
	URL     string
	Events  []string
	Enabled *bool
}

func (s *Service) apply(e *endpoint, live bool, settings Settings) error {
	if settings.URL != "" || e.url == "" {
		if err := s.client.CheckURL(settings.URL, live); err != nil {
			return &InvalidError{"url", err.Error()}
		}
		e.url, e.health = settings.URL, health{}
	}
	if settings.Events != nil {
		if err := feed.CheckTypes(settings.Events); err != nil {
			return &InvalidError{"events", err.Error()}
		}
		e.events = settings.Events
	}
	if enabled := settings.Enabled; enabled != nil && *enabled {
		e.disabled, e.health = "", health{}
	} else if enabled != nil {
		e.disabled = "on request"
	}
	return nil
}

// Create adds an endpoint, which gets the events that are committed after it.
func (s *Service) Create(ctx context.Context, merchant *store.Merchant, target string, events []string) (edit Edit[Endpoint], err error) {
	e, key := &endpoint{id: id.New(time.Now()), merchant: merchant.Number}, egress.NewSecret()
	if err := s.apply(e, merchant.Live, Settings{URL: target, Events: events}); err != nil {
		return edit, err
	}
	if err := s.checkRoom(ctx, `semel.webhook_endpoints WHERE merchant = $1 AND NOT deleted`, merchant.Number, MaxEndpoints, "url", "endpoints"); err != nil {
		return edit, err
	}
	err = s.seal(e, []secret{{Key: key}})
	edit = s.edit(e, insertEndpoint, "webhook.create")
	edit.Result.Secret = key.Reveal()
	return edit, err
}

func (s *Service) checkRoom(ctx context.Context, rows string, owner any, most int, field, what string) error {
	count, err := store.QueryOne(ctx, s.store.Pool, pgx.RowTo[int], `SELECT count(*) FROM `+rows, owner)
	if count >= most {
		return &InvalidError{field, fmt.Sprintf("there are %d %s already, which is the limit", count, what)}
	}
	return err
}

// Update changes an endpoint. One that is enabled again carries on from where it stopped.
func (s *Service) Update(ctx context.Context, merchant *store.Merchant, endpointID string, settings Settings) (edit Edit[Endpoint], err error) {
	e, err := s.find(ctx, merchant.Number, endpointID)
	if err == nil {
		err = s.apply(e, merchant.Live, settings)
	}
	if err != nil {
		return edit, err
	}
	edit = s.edit(e, updateEndpoint, "webhook.update")
	edit.writes = append(edit.writes, hasten(e.id, time.Time{}))
	return edit, nil
}

// Rotate gives an endpoint a new secret. The earlier ones sign as well for at most overlap.
func (s *Service) Rotate(ctx context.Context, merchant int32, endpointID string, overlap time.Duration) (edit Edit[Endpoint], err error) {
	if overlap < 0 || overlap > MaxOverlap {
		return edit, &InvalidError{"overlap", "must be between 0 and 7 days"}
	}
	e, err := s.find(ctx, merchant, endpointID)
	if err != nil {
		return edit, err
	}
	now := time.Now()
	earlier, err := s.secrets(e, now)
	if err != nil {
		return edit, err
	}
	if len(earlier) >= maxSecrets && overlap > 0 {
		return edit, &InvalidError{"overlap", fmt.Sprintf("%d secrets sign already; wait for one to end, or rotate with no overlap", maxSecrets)}
	}
	secrets := []secret{{Key: egress.NewSecret()}}
	for _, old := range earlier {
		if end := now.Add(overlap); old.Until.IsZero() || old.Until.After(end) {
			old.Until = end
		}
		secrets = append(secrets, old)
	}
	err = s.seal(e, secrets)
	edit = s.edit(e, updateEndpoint, "webhook.rotate_secret")
	edit.Result.Secret = secrets[0].Key.Reveal()
	return edit, err
}

// Delete ends an endpoint for good, and forgets its secrets.
func (s *Service) Delete(ctx context.Context, merchant int32, endpointID string) (Edit[Endpoint], error) {
	e, err := s.find(ctx, merchant, endpointID)
	if err != nil {
		return Edit[Endpoint]{}, err
	}
	e.sealed, e.disabled = nil, "deleted"
	return s.edit(e, updateEndpoint, "webhook.delete"), nil
}
