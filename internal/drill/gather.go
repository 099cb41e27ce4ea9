package drill

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/verify"
)

// gather hears the shops first and the processors last, so that nothing is claimed before it could be seen done.
func (r *run) gather(ctx context.Context) (*evidence, error) {
	e, byName := &evidence{}, map[string]*order{}
	// An order that nobody placed is judged like any other: the shop counts on nothing.
	named := func(name string) *order {
		if byName[name] == nil {
			byName[name] = &order{Name: name}
			e.Orders = append(e.Orders, byName[name])
		}
		return byName[name]
	}
	r.mu.Lock()
	for _, o := range r.orders {
		*named(o.Name) = *o
	}
	e.StaleWrites = slices.Clone(r.staleWrites)
	r.mu.Unlock()
	for _, n := range r.nodes {
		e.Deaths += n.deaths.Load()
	}

	for _, shop := range r.shops {
		if err := r.eachPayment(ctx, shop, func(p object) { named(p.OrderID).Payments = append(named(p.OrderID).Payments, p) }); err != nil {
			return nil, err
		}
	}
	var (
		name         string
		booked, held int64
		eventID      id.ID
	)
	rows, _ := r.Store.Pool.Query(ctx, `
		SELECT p.order_id, sum(e.amount * ((debit = $1)::int - (credit = $1)::int)), sum(e.amount * ((debit = $2)::int - (credit = $2)::int))
		FROM semel.ledger_entries e JOIN semel.payments p ON p.id = e.subject AND p.merchant = e.merchant GROUP BY 1`,
		int16(ledger.ProcessorBalance), int16(ledger.Holds))
	_, ledgerErr := pgx.ForEachRow(rows, []any{&name, &booked, &held}, func() error {
		named(name).Booked, named(name).Held = booked, held
		return nil
	})
	rows, _ = r.Store.Pool.Query(ctx, "SELECT id FROM semel.events")
	_, eventsErr := pgx.ForEachRow(rows, []any{(*[16]byte)(&eventID)}, func() error {
		e.StoredEvents = append(e.StoredEvents, id.Event.Format(eventID))
		return nil
	})

	var work map[string]int
	e.Received, work = r.services.snapshot()
	for name, steps := range work {
		named(name).Work = steps
	}
	heard := map[*sandbox.Sandbox]bool{}
	for _, shop := range r.shops {
		if !heard[shop.sandbox] {
			heard[shop.sandbox] = true
			for _, m := range shop.sandbox.Movements() {
				named(m.OrderID).Movements = append(named(m.OrderID).Movements, m)
			}
		}
	}
	return e, errors.Join(ledgerErr, eventsErr)
}

func (r *run) eachPayment(ctx context.Context, shop *shop, each func(object)) error {
	for after := ""; ; {
		got, err := r.call(ctx, http.MethodGet, payments+"?limit=1000"+after, shop.header("list"), nil)
		if err != nil {
			return err
		}
		var page struct {
			Data    []object `json:"data"`
			HasMore bool     `json:"has_more"`
		}
		if got.status != http.StatusOK || json.Unmarshal(got.body, &page) != nil {
			return fmt.Errorf("listing payments: %d %.200s", got.status, got.body)
		}
		for _, p := range page.Data {
			each(p)
			after = "&after=" + p.ID
		}
		if !page.HasMore {
			return nil
		}
	}
}

// reconcile pulls the statement of each processor that serves one, and compares.
func (r *run) reconcile(ctx context.Context) (*Check, error) {
	c := &Check{Name: "reconciliation clean", Of: "statement lines"}
	for _, shop := range r.shops {
		i := slices.IndexFunc(shop.merchant.Processors, func(p *store.Processor) bool { return p.Kind == shop.kind })
		account, err := r.Engine.Account(ctx, shop.merchant.Processors[i].Number)
		if err != nil {
			return nil, err
		}
		if _, settles := account.Adapter.(processor.Settler); settles {
			pulled, err := r.Reconciler.Pull(ctx, shop.merchant, store.System, account.ID, r.started.Add(-time.Minute), time.Now().Add(time.Second))
			if err != nil {
				return nil, err
			}
			c.Checked += pulled[0].Lines.Read
		}
		if err := errors.Join(r.Reconciler.Check(ctx, shop.merchant, 0), r.Reconciler.Compare(ctx, shop.merchant)); err != nil {
			return nil, err
		}
		err = r.Reconciler.EachDiscrepancy(ctx, shop.merchant.Number, reconcile.Filter{Status: reconcile.Open}, func(d *reconcile.Discrepancy) error {
			c.fail(nil, "%s, order %s: %s: %s", shop.name(), d.OrderID, d.Kind, d.Detail)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (r *run) verify(ctx context.Context) (*Check, error) {
	report, err := verify.All(ctx, r.Store)
	c := &Check{Name: "semel verify passes", Of: "payments", Checked: report.Payments}
	for _, invariant := range report.Checks {
		for _, example := range invariant.Examples {
			c.fail(nil, "%s: %s", invariant.Name, example)
		}
	}
	return c, err
}

// keepRecords writes all that is known of the orders in the examples, because the database is about to go.
func (r *run) keepRecords(ctx context.Context, checks []*Check) error {
	type record struct {
		Order *order
		Audit []string
	}
	records := map[string]record{}
	for _, c := range checks {
		for _, o := range c.orders {
			audit, err := store.Query(ctx, r.Store.Pool, pgx.RowTo[string], `
				SELECT concat_ws(' ', a.at::time, a.action, a.idempotency_key, a.detail)
				FROM semel.audit_records a JOIN semel.payments p ON a.merchant = p.merchant AND a.subject IN (p.id, p.saga)
				WHERE p.order_id = $1 ORDER BY a.position`, o.Name)
			if err != nil {
				return err
			}
			records[o.Name] = record{o, audit}
		}
	}
	content, err := json.Marshal(records, jsontext.WithIndent("  "), json.Deterministic(true))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(r.dir, "orders.json"), content, 0o600)
}
