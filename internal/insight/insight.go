// Package insight answers operators' questions across merchants, for the console and the command line alike: what
// needs a person, how traffic has been, where a payment is, and what happened to it. Every read is bounded.
package insight

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/api"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/webhook"
)

const (
	// MostCounted is where counts stop.
	MostCounted = 10_000
	// mostSummed is how many payments in doubt are loaded to add up their amounts.
	mostSummed = 500
)

// Insight is safe for concurrent use.
type Insight struct{ services api.Services }

// New reads through services.
func New(services api.Services) *Insight { return &Insight{services} }

// Owner names the merchant that something belongs to.
type Owner struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Live bool   `json:"live"`
}

// Owned is something with its merchant.
type Owned[Item any] struct {
	Merchant Owner `json:"merchant"`
	Item     Item  `json:"item"`
}

// OwnerOf describes a merchant.
func OwnerOf(m *store.Merchant) Owner { return Owner{m.ID, m.Name, m.Live} }

func own[Row, Item any](ctx context.Context, s *store.Store, rows []Row, split func(Row) (int32, Item)) ([]Owned[Item], error) {
	owned := make([]Owned[Item], len(rows))
	for n, row := range rows {
		number, item := split(row)
		merchant, err := s.Merchant(ctx, number)
		if err != nil {
			return nil, err
		}
		owned[n] = Owned[Item]{OwnerOf(merchant), item}
	}
	return owned, nil
}

// Counts is how much is waiting, up to MostCounted of each.
type Counts struct {
	PaymentsInDoubt   int64      `json:"payments_in_doubt"`
	InDoubtSince      *time.Time `json:"in_doubt_since"`
	ParkedSagas       int64      `json:"parked_sagas"`
	OpenDiscrepancies int64      `json:"open_discrepancies"`
	TroubledEndpoints int64      `json:"troubled_endpoints"`
	// DueJobs have waited for a worker for over a second. Periodic ones, which may be turned off, do not count.
	DueJobs int64 `json:"due_jobs"`
}

// Calm reports whether nothing needs a person.
func (c Counts) Calm() bool {
	return c.PaymentsInDoubt+c.ParkedSagas+c.OpenDiscrepancies+c.TroubledEndpoints == 0
}

// An endpoint that somebody turned off on purpose needs nobody.
const troubledEndpoints = "semel.webhook_endpoints WHERE NOT deleted AND coalesce(disabled <> 'on request', failing_since IS NOT NULL)"

// Counts measures what is waiting.
func (i *Insight) Counts(ctx context.Context) (Counts, error) {
	count := func(rows string) string { return "(SELECT count(*) FROM (SELECT FROM " + rows + " LIMIT $1) first)" }
	// The outbox's kinds are found by skipping along its index.
	return store.QueryOne(ctx, i.services.Store.Pool, pgx.RowToStructByPos[Counts], `
		WITH RECURSIVE kinds (kind) AS (
			SELECT min(kind) FROM semel.outbox
			UNION ALL SELECT (SELECT min(kind) FROM semel.outbox WHERE kind > k.kind) FROM kinds k WHERE kind IS NOT NULL
		) SELECT `+count("semel.payment_states WHERE in_doubt_since IS NOT NULL ORDER BY in_doubt_since")+`,
			(SELECT min(in_doubt_since) FROM semel.payment_states),
			`+count("semel.outbox WHERE kind = 'saga' AND due_at IS NULL")+`,
			`+count("semel.discrepancies WHERE status = 'open' ORDER BY merchant, id")+`, `+count(troubledEndpoints)+`,
			`+count("kinds k, LATERAL (SELECT FROM semel.outbox WHERE kind = k.kind AND merchant <> 0 AND due_at < now() - interval '1 second' ORDER BY due_at LIMIT $1) due"),
		MostCounted)
}

// Doubt is a payment whose undecided operation is unknown or parked.
type Doubt struct {
	payment.Case
	Operation payment.OperationView `json:"operation"`
}

// Stake is the money in doubt in one currency.
type Stake struct {
	money.Money
	Live bool `json:"live"`
}

// Endpoint is a webhook endpoint that is failing or disabled.
type Endpoint struct {
	ID           string     `json:"id"`
	URL          string     `json:"url"`
	FailingSince *time.Time `json:"failing_since"`
	Disabled     string     `json:"disabled_reason,omitzero"`
}

// Attention is the work that needs a person, oldest first.
type Attention struct {
	Counts `json:"counts"`
	// Stakes add up the oldest Summed payments in doubt.
	Stakes        []Stake                        `json:"stakes"`
	Summed        int64                          `json:"summed"`
	Payments      []Owned[Doubt]                 `json:"payments"`
	Sagas         []Owned[saga.View]             `json:"sagas"`
	Discrepancies []Owned[reconcile.Discrepancy] `json:"discrepancies"`
	Endpoints     []Owned[Endpoint]              `json:"endpoints"`
}

// Attention lists up to limit of each sort of work.
func (i *Insight) Attention(ctx context.Context, limit int) (a Attention, err error) {
	if a.Counts, err = i.Counts(ctx); err != nil || a.Calm() {
		return a, err
	}
	if err := i.addDoubts(ctx, &a, limit); err != nil {
		return a, err
	}
	parked, err := i.services.Sagas.Parked(ctx, limit)
	if err != nil {
		return a, err
	}
	if a.Sagas, err = i.ownSagas(ctx, parked); err != nil {
		return a, err
	}
	if a.Discrepancies, err = i.openDiscrepancies(ctx, limit); err != nil {
		return a, err
	}
	a.Endpoints, err = i.troubledEndpoints(ctx, limit)
	return a, err
}

func (i *Insight) ownSagas(ctx context.Context, sagas []*saga.Saga) ([]Owned[saga.View], error) {
	return own(ctx, i.services.Store, sagas, func(s *saga.Saga) (int32, saga.View) { return s.Merchant, s.Summary() })
}

func (i *Insight) addDoubts(ctx context.Context, a *Attention, limit int) error {
	payments, err := i.services.Store.PaymentsInDoubt(ctx, max(limit, mostSummed))
	if err != nil {
		return err
	}
	doubts, err := own(ctx, i.services.Store, payments, func(p *payment.Payment) (int32, Doubt) {
		c := p.Case()
		return p.Merchant, Doubt{c, c.Operations[max(p.Undecided(), 0)]}
	})
	for _, doubt := range doubts {
		stake := Stake{doubt.Item.Operation.Money, doubt.Merchant.Live}
		if n := slices.IndexFunc(a.Stakes, func(s Stake) bool { return s.Currency == stake.Currency && s.Live == stake.Live }); n >= 0 {
			a.Stakes[n].Amount += stake.Amount
		} else {
			a.Stakes = append(a.Stakes, stake)
		}
	}
	a.Summed, a.Payments = int64(len(doubts)), doubts[:min(limit, len(doubts))]
	return err
}

func (i *Insight) openDiscrepancies(ctx context.Context, limit int) ([]Owned[reconcile.Discrepancy], error) {
	type key struct {
		Merchant int32
		ID       [16]byte
	}
	keys, err := store.Query(ctx, i.services.Store.Pool, pgx.RowToStructByPos[key], `SELECT * FROM (
		SELECT merchant, id FROM semel.discrepancies WHERE status = 'open' ORDER BY merchant, id LIMIT $1) first ORDER BY id LIMIT $2`, MostCounted, limit)
	if err != nil {
		return nil, err
	}
	var failure error
	owned, err := own(ctx, i.services.Store, keys, func(k key) (_ int32, d reconcile.Discrepancy) {
		if failure == nil {
			d, failure = i.services.Reconciler.Discrepancy(ctx, k.Merchant, k.ID)
		}
		return k.Merchant, d
	})
	if failure != nil {
		return nil, failure
	}
	return owned, err
}

func (i *Insight) troubledEndpoints(ctx context.Context, limit int) ([]Owned[Endpoint], error) {
	type row struct {
		Merchant int32
		Key      [16]byte
		Endpoint
	}
	rows, err := store.Query(ctx, i.services.Store.Pool, pgx.RowToStructByPos[row],
		"SELECT merchant, id, '', url, failing_since, coalesce(disabled, '') FROM "+troubledEndpoints+" ORDER BY failing_since LIMIT $1", limit)
	if err != nil {
		return nil, err
	}
	return own(ctx, i.services.Store, rows, func(r row) (int32, Endpoint) {
		r.ID = webhook.Prefix.Format(id.ID(r.Key))
		return r.Merchant, r.Endpoint
	})
}
