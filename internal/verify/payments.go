package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/store"
)

const paymentsPerPage = 2000

// traces is what the journals and the outbox hold about one payment.
type traces struct {
	Events, Audits  int32
	HasJob          bool
	Debits, Credits []ledger.Account
	Amounts         []int64
	Currencies      []money.Currency
}

type paymentChecks struct{ amounts, books, events, audits, jobs *Check }

func checkPayments(ctx context.Context, s *store.Store, tx pgx.Tx, report *Report) error {
	checks := paymentChecks{
		amounts: report.check("refunded <= captured <= authorized"),
		books:   report.check("each payment's ledger entries add up to its state"),
		events:  report.check("each payment has all its events"),
		audits:  report.check("each change to a payment is audited"),
		jobs:    report.check("each unfinished payment has a next attempt or is parked"),
	}
	// Where retention has removed a journal's oldest rows, older payments cannot be checked against it.
	type journals struct {
		Merchant                 int32
		EventsSince, AuditsSince int64
	}
	merchants, err := store.Query(ctx, tx, pgx.RowToStructByPos[journals], `
		SELECT number,
			coalesce((SELECT CASE WHEN position > 1 THEN extract(epoch FROM created_at)::bigint + 60 END FROM semel.events WHERE merchant = number ORDER BY position LIMIT 1), 0),
			coalesce((SELECT CASE WHEN position > 1 THEN extract(epoch FROM at)::bigint + 60 END FROM semel.audit_records WHERE merchant = number ORDER BY position LIMIT 1), 0)
		FROM semel.merchants`)
	if err != nil {
		return err
	}
	for _, m := range merchants {
		for window := (store.Window{Limit: paymentsPerPage}); ; {
			payments, err := s.Payments(ctx, tx, m.Merchant, payment.OrderDigest{}, window)
			if err != nil {
				return err
			}
			found, err := tracesOf(ctx, tx, payments)
			if err != nil {
				return err
			}
			for i, p := range payments {
				created := p.ID.Time().Unix()
				checks.run(p, found[i], created >= m.EventsSince, created >= m.AuditsSince)
				window.After = p.ID
			}
			if report.Payments += int64(len(payments)); len(payments) < paymentsPerPage {
				break
			}
		}
	}
	return nil
}

func tracesOf(ctx context.Context, q store.Querier, payments []*payment.Payment) ([]traces, error) {
	ids, lastChildren := make([][16]byte, len(payments)), make([][16]byte, len(payments))
	for i, p := range payments {
		ids[i], lastChildren[i] = p.ID, p.ID.LastChild()
	}
	return store.Query(ctx, q, pgx.RowToStructByPos[traces], `
		SELECT (SELECT count(*) FROM semel.events e WHERE e.id BETWEEN p.id AND p.last_child),
		       (SELECT count(DISTINCT version) FROM semel.audit_records WHERE subject = p.id),
		       (SELECT count(*) > 0 FROM semel.outbox o WHERE o.id = p.id), l.*
		FROM unnest($1::uuid[], $2::uuid[]) WITH ORDINALITY p (id, last_child, n), LATERAL (
			SELECT array_agg(debit), array_agg(credit), array_agg(amount), array_agg(currency)
			FROM semel.ledger_entries WHERE subject = p.id AND kind = ANY ($3)
		) l ORDER BY p.n`, ids, lastChildren, ledger.PaymentKinds())
}

func (c paymentChecks) run(p *payment.Payment, found traces, hasEvents, hasAudits bool) {
	name := id.Payment.Format(p.ID)
	if p.Refunded() > p.Captured || p.Captured > p.Money.Amount {
		c.amounts.fail("%s: amount %d, captured %d, refunded %d", name, p.Money.Amount, p.Captured, p.Refunded())
	}
	if breach := found.unbalanced(p); breach != "" {
		c.books.fail("%s: %s", name, breach)
	}
	if hasEvents && found.Events != p.Sequence {
		c.events.fail("%s: %d of %d", name, found.Events, p.Sequence)
	}
	if hasAudits && found.Audits != p.Version {
		c.audits.fail("%s: %d of %d", name, found.Audits, p.Version)
	}
	if p.NeedsJob() && !found.HasJob {
		c.jobs.fail("%s is %s", name, p.Status())
	}
}

// unbalanced says how a payment's entries differ from its state, if they do.
func (t traces) unbalanced(p *payment.Payment) string {
	booked := ledger.Balances{}
	for i, amount := range t.Amounts {
		booked.Add(ledger.Entry{Debit: t.Debits[i], Credit: t.Credits[i], Money: money.Money{Amount: amount}})
		if t.Currencies[i] != p.Money.Currency {
			return "an entry is in " + string(t.Currencies[i])
		}
	}
	if !maps.Equal(booked, p.Balances()) {
		return fmt.Sprintf("its entries come to %v, but its state to %v", booked, p.Balances())
	}
	return ""
}

// Breach is a payment whose entries do not add up to its state.
type Breach struct {
	Payment *payment.Payment
	Detail  string
}

// Newest checks the payments behind a merchant's newest entries: those since a time, but no more than most.
func Newest(ctx context.Context, s *store.Store, merchant int32, since time.Time, most int) (breaches []Breach, _ error) {
	ids, err := store.Query(ctx, s.Pool, pgx.RowTo[[16]byte], `
		SELECT DISTINCT subject FROM (
			SELECT subject, kind, booked_at FROM semel.ledger_entries WHERE merchant = $1 ORDER BY position DESC LIMIT $2
		) e WHERE booked_at >= $3 AND kind = ANY ($4) ORDER BY 1`, merchant, most, since, ledger.PaymentKinds())
	if err != nil {
		return nil, err
	}
	for some := range slices.Chunk(ids, paymentsPerPage) {
		err := pgx.BeginTxFunc(ctx, s.Pool, snapshot, func(tx pgx.Tx) error {
			payments, err := s.PaymentsByID(ctx, tx, merchant, some)
			if err != nil {
				return err
			}
			found, err := tracesOf(ctx, tx, payments)
			for i := range found {
				if detail := found[i].unbalanced(payments[i]); detail != "" {
					breaches = append(breaches, Breach{payments[i], detail})
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return breaches, nil
}
