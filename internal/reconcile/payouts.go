package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// comparePayouts matches payouts with bank entries and network totals, as far back as new statements or open
// discrepancies go.
func (r *Reconciler) comparePayouts(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, fresh []listing) error {
	if len(fresh) == 0 {
		return nil
	}
	var since time.Time
	err := tx.QueryRow(ctx, "SELECT least(now(), min(at)) FROM semel.discrepancies WHERE merchant = $1 AND status = 'open' AND source = $2",
		merchant.Number, fromPayouts).Scan(&since)
	for _, l := range fresh {
		if !l.From.IsZero() && l.From.Before(since) {
			since = l.From
		}
	}
	// What is reported starts at since. Each side is read from earlier on, so that its partner is at hand.
	since = since.Add(-match.LatestArrival)
	known, listErr := listings(ctx, tx, merchant, "covered_from > '0002-01-01' AND last_line_at >= $2", since.Add(-match.LatestArrival))
	if err = cmp.Or(err, listErr); err != nil {
		return err
	}
	var all []match.Listing
	for _, l := range known {
		all = append(all, l.Listing)
	}
	if !slices.ContainsFunc(all, func(l match.Listing) bool { return l.Level != statement.Processor }) {
		return nil
	}
	matched, err := matchPayouts(ctx, tx, merchant, all, since.Add(-match.LatestArrival))
	if err != nil {
		return err
	}
	if err := storeArrivals(ctx, tx, merchant, matched.Arrivals); err != nil {
		return err
	}
	var found []finding
	var seen [][16]byte
	for _, problem := range matched.Problems {
		if f := payoutFinding(problem); !f.Body.Evidence.Time.Before(since) {
			found, seen = append(found, f), append(seen, f.Fingerprint)
		}
	}
	if err := r.report(ctx, tx, merchant, found); err != nil {
		return err
	}
	return r.closeOthers(ctx, tx, merchant, fromPayouts, since, seen)
}

func matchPayouts(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, all []match.Listing, since time.Time) (*match.Payouts, error) {
	payouts, err := store.Query(ctx, tx, func(source pgx.CollectableRow) (*match.Payout, error) {
		var p match.Payout
		return &p, source.Scan(raw(&p.ID), raw(&p.Statement), &p.Processor, &p.Name, &p.References, &p.Money.Amount, &p.Money.Currency, &p.Due, &p.Arrived, &p.Done)
	}, `SELECT id, statement, processor, name, refs, amount, currency, due_at, arrived, done FROM semel.payouts
		WHERE merchant = $1 AND due_at >= $2 AND same_as IS NULL ORDER BY due_at, id`, merchant.Number, since)
	if err != nil {
		return nil, err
	}
	matched := match.NewPayouts(payouts, all)
	var entry match.Entry
	targets := []any{raw(&entry.Key), raw(&entry.Statement), &entry.Number, &entry.Money.Amount, &entry.Money.Currency, &entry.Time, &entry.References, &entry.Text}
	rows, _ := tx.Query(ctx, `
		SELECT key, statement, number, gross, currency, at, refs, coalesce(text, '') FROM semel.statement_lines
		WHERE merchant = $1 AND entry IS NULL AND at >= $2 AND level = 'bank' AND state = 'outside' AND kind <> 'no_money' AND gross <> 0
		ORDER BY at, statement, number`, merchant.Number, since)
	if _, err := pgx.ForEachRow(rows, targets, func() error { matched.Bank(new(entry)); return nil }); err != nil {
		return nil, err
	}
	matched.Conclude()

	var inBank bool
	rows, _ = tx.Query(ctx, `
		SELECT *, EXISTS (
			SELECT FROM semel.statement_lines b WHERE b.merchant = $1 AND b.entry IS NULL AND b.level = 'bank'
			  AND b.at BETWEEN t.at - interval '1 day' AND t.at + interval '6 days' AND (b.gross, b.currency) = (t.amount, t.currency))
		FROM (
			SELECT min(key::text)::uuid, min(statement::text)::uuid, min(number), sum(gross - fee)::bigint AS amount, currency, min(at) AS at,
			       NULL::text[], coalesce(payout, '')
			FROM semel.statement_lines n WHERE merchant = $1 AND entry IS NULL AND at >= $2 AND level = 'network' AND state = 'outside' AND repeat = 0
			  -- Another file may report on the entity into which this one rolls up.
			  AND NOT EXISTS (SELECT FROM semel.statement_lines WHERE merchant = $1 AND entry IS NULL AND level = 'network'
			                  AND at = n.at AND currency = n.currency AND account = ANY (n.refs) OFFSET 0)
			GROUP BY payout, currency, (at AT TIME ZONE 'UTC')::date
		) t`, merchant.Number, since)
	_, err = pgx.ForEachRow(rows, append(targets, &inBank), func() error { matched.Network(new(entry), inBank); return nil })
	return matched, err
}

func storeArrivals(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, arrivals []match.Arrival) error {
	var sums postings
	batch := &pgx.Batch{}
	for _, a := range arrivals {
		sums.add(a.Entry.Statement, a.Payout.Processor, match.Posting{Kind: ledger.PayoutArrived, Money: a.Entry.Money}, a.Entry.Time, string(a.Payout.ID[:]))
		batch.Queue("UPDATE semel.payouts SET bank_line = $2, arrived = $3, done = true WHERE id = $1", optionalID(a.Payout.ID), optionalID(a.Entry.Key), a.Entry.Money.Amount)
		batch.Queue("UPDATE semel.statement_lines SET state = 'matched' WHERE key = $1", optionalID(a.Entry.Key))
	}
	if err := tx.SendBatch(ctx, batch).Close(); err != nil {
		return err
	}
	return sums.queue(ctx, tx, merchant.Number)
}

func payoutFinding(problem match.PayoutProblem) finding {
	f := finding{Source: fromPayouts, Processor: problem.Processor, Body: Discrepancy{
		Kind: problem.Problem, Level: problem.Level, Detail: problem.Detail, Adjustment: problem.Mend,
	}}
	if payout := problem.Payout; payout != nil {
		f.Payout, f.Processor, f.Body.Ours = uuid.UUID(payout.ID), payout.Processor, payout.Money
		f.Body.Evidence = Evidence{Time: payout.Due.UTC(), Statement: ledger.StatementPrefix.Format(payout.Statement), Payout: payout.Name}
		if payout.Arrived != 0 {
			f.Body.Theirs = money.Money{Amount: payout.Arrived, Currency: payout.Money.Currency}
		}
	}
	if entry := problem.Entry; entry != nil {
		f.Line, f.Body.Theirs = uuid.UUID(entry.Key), entry.Money
		f.Body.Evidence = Evidence{
			Time: entry.Time.UTC(), Statement: ledger.StatementPrefix.Format(entry.Statement), Line: int(entry.Number), Text: entry.Text, Payout: f.Body.Evidence.Payout,
		}
	}
	f.Fingerprint = fingerprint(f.Payout, f.Line, problem.Problem, f.Body.Ours.Amount, f.Body.Theirs.Amount, problem.Mend)
	return f
}
