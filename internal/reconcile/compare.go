package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// entriesPerScan is how much of the ledger one query searches for entries without a line.
const entriesPerScan = 20_000

// Compare finishes what imports have begun: it posts fees and payouts, opens a discrepancy for whatever differs or
// is missing, and closes those that no longer hold. It moves no money.
func (r *Reconciler) Compare(ctx context.Context, merchant *store.Merchant) error {
	// A line that differs may only be news that no webhook brought, so the processor is asked before anybody is told.
	var doubtful []id.ID
	err := r.locked(ctx, merchant, func(tx pgx.Tx) error {
		return r.rematch(ctx, tx, merchant, func(differing []*row) error {
			for _, line := range differing {
				if line.record != nil && line.Repeat == 0 && line.verdict.Entry == 0 {
					doubtful = append(doubtful, line.payment)
				}
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	r.lookUp(ctx, merchant, doubtful)

	var fresh []listing
	for _, step := range []func(pgx.Tx) error{
		func(tx pgx.Tx) (err error) {
			if fresh, err = listings(ctx, tx, merchant, "NOT compared"); err != nil {
				return err
			}
			return r.compareEntries(ctx, tx, merchant, fresh)
		},
		func(tx pgx.Tx) error { return r.compareLines(ctx, tx, merchant) },
		func(tx pgx.Tx) error { return r.compareBatches(ctx, tx, merchant, fresh) },
		func(tx pgx.Tx) error { return r.comparePayouts(ctx, tx, merchant, fresh) },
		func(tx pgx.Tx) error { return r.conclude(ctx, tx, merchant, fresh) },
	} {
		if err := r.locked(ctx, merchant, step); err != nil {
			return err
		}
	}
	return nil
}

// rematch judges again each line that differs, since its payment may have moved on, and passes on those that still do.
func (r *Reconciler) rematch(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, still func([]*row) error) error {
	finder, err := newFinder(ctx, tx, merchant)
	if err != nil {
		return err
	}
	var matcher match.Matcher
	var sums postings
	for after := (id.ID{}); ; {
		rows, err := store.Query(ctx, tx, scanLine, selectLines+"WHERE merchant = $1 AND state = 'differs' AND key > $2 ORDER BY key LIMIT $3",
			merchant.Number, [16]byte(after), linesPerChunk)
		if err == nil && len(rows) == 0 {
			return sums.queue(ctx, tx, merchant.Number)
		}
		if err = cmp.Or(err, finder.find(ctx, tx, rows)); err != nil {
			return err
		}
		updates, differing := &pgx.Batch{}, make([]*row, 0, len(rows))
		for _, line := range rows {
			entry, paymentID := line.verdict.Entry, line.payment
			if line.judge(&matcher); line.verdict.State == match.Differs {
				differing = append(differing, line)
			}
			if sums.addLine(line, line.verdict.State, 1); line.verdict.State != match.Differs || line.verdict.Entry != entry || line.payment != paymentID {
				updates.Queue("UPDATE semel.statement_lines SET state = $2, entry = $3, payment = $4, processor = $5, posted = $6 WHERE key = $1",
					optionalID(line.key), line.verdict.State, optionalInt(line.verdict.Entry), optionalID(line.payment), line.processor, line.posted())
			}
			after = line.key
		}
		if err := tx.SendBatch(ctx, updates).Close(); err != nil {
			return err
		}
		if err := still(differing); err != nil {
			return err
		}
	}
}

func (r *Reconciler) compareLines(ctx context.Context, tx pgx.Tx, merchant *store.Merchant) error {
	var seen [][16]byte
	err := r.rematch(ctx, tx, merchant, func(differing []*row) error {
		found := make([]finding, len(differing))
		for i, line := range differing {
			found[i] = line.finding()
			seen = append(seen, found[i].Fingerprint)
		}
		return r.report(ctx, tx, merchant, found)
	})
	if err != nil {
		return err
	}
	return r.closeOthers(ctx, tx, merchant, fromLines, time.Time{}, seen)
}

func (r *row) finding() finding {
	return finding{
		Fingerprint: fingerprint(r.key, r.statement, r.verdict.Problem, r.verdict.Entry, r.verdict.Mend), Source: fromLines,
		Processor: r.processor, Payment: uuid.UUID(r.payment), Line: uuid.UUID(r.key), Entry: r.verdict.Entry,
		Body: Discrepancy{
			Kind: r.verdict.Problem, Level: statement.Processor, Detail: r.verdict.Detail, OrderID: r.OrderID,
			Ours: r.verdict.Ours, Theirs: r.Paid(), Adjustment: r.verdict.Mend,
			Evidence: Evidence{
				Time: r.Time.UTC(), Statement: ledger.StatementPrefix.Format(r.statement), Line: r.Number, LineID: r.ID, Entry: r.verdict.Entry,
				Reference: r.Reference, ProcessorReference: cmp.Or(r.PaymentID, r.ChargeID, r.OperationID), Payout: r.Payout, Text: r.Text,
			},
		},
	}
}

// listing is a row of semel.statements.
type listing struct {
	match.Listing
	id        id.ID
	unsettled bool
}

func listings(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, condition string, args ...any) ([]listing, error) {
	return store.Query(ctx, tx, func(source pgx.CollectableRow) (l listing, err error) {
		err = source.Scan(raw(&l.id), &l.Processor, &l.Kind, &l.Level, &l.unsettled, &l.Currencies, &l.Last, &l.From, &l.To)
		return l, err
	}, `SELECT id, processor, coalesce((SELECT kind FROM semel.processors WHERE number = processor), ''), level, unsettled,
		       currencies, last_line_at, covered_from, covered_to
		FROM semel.statements WHERE merchant = $1 AND `+condition+" ORDER BY id", append([]any{merchant.Number}, args...)...)
}

// compareEntries reports the ledger's movements that new statements should have listed, and did not.
func (r *Reconciler) compareEntries(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, fresh []listing) error {
	for _, l := range fresh {
		if l.Level != statement.Processor || l.From.IsZero() {
			continue
		}
		neighbours, err := listings(ctx, tx, merchant, "processor = $2 AND unsettled = $3 AND id <> $4 AND covered_from > '0002-01-01'",
			l.Processor, l.unsettled, optionalID(l.id))
		if err != nil {
			return err
		}
		others := make([]match.Coverage, len(neighbours))
		for i := range neighbours {
			others[i] = neighbours[i].Coverage
		}
		var after, last int64
		reach := l.Reach(others)
		err = tx.QueryRow(ctx, `SELECT semel.position_before('ledger_entries', 'booked_at', $1, $2), semel.position_before('ledger_entries', 'booked_at', $1, $3)`,
			merchant.Number, reach.From, reach.To).Scan(&after, &last)
		for ; err == nil && after < last; after += entriesPerScan {
			err = r.reportUnlisted(ctx, tx, merchant, l, after, min(after+entriesPerScan, last))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Reconciler) reportUnlisted(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, l listing, after, last int64) error {
	unlisted, err := store.Query(ctx, tx, func(source pgx.CollectableRow) (f finding, err error) {
		var kind ledger.Kind
		var ours money.Money
		err = source.Scan(&f.Entry, (*[16]byte)(&f.Payment), &kind, &ours.Amount, &ours.Currency, &f.At, &f.Body.Evidence.ProcessorReference)
		detail := fmt.Sprintf("no statement lists the %s of %s", kind, ours)
		ours.Amount = match.Signed(kind, ours.Amount)
		f.Fingerprint, f.Source, f.Processor, f.Unsettled = fingerprint(merchant.ID, f.Payment, f.Entry), fromEntries, l.Processor, l.unsettled
		f.Body = Discrepancy{
			Kind: match.MissingInStatement, Level: statement.Processor, Detail: detail, Ours: ours,
			Adjustment: match.Difference(ledger.Adjustment, ours, money.Money{}),
			Evidence: Evidence{
				Time: f.At.UTC(), Statement: ledger.StatementPrefix.Format(l.id), Entry: f.Entry, ProcessorReference: f.Body.Evidence.ProcessorReference,
			},
		}
		return f, err
	}, `SELECT e.position, subject, kind, amount, currency, booked_at,
		       coalesce((SELECT processor_reference FROM semel.payment_states WHERE id = subject), '')
		FROM (
			SELECT position FROM semel.ledger_entries
			WHERE merchant = $1 AND position > $2 AND position <= $3 AND processor = $4 AND kind = ANY ($5)
			EXCEPT SELECT entry FROM semel.statement_lines WHERE merchant = $1 AND entry > $2 AND entry <= $3 AND (NOT unsettled OR $6)
		) unlisted, LATERAL (SELECT * FROM semel.ledger_entries WHERE merchant = $1 AND position = unlisted.position OFFSET 0) e
		ORDER BY 1`, merchant.Number, after, last, l.Processor, match.MovementKinds(), l.unsettled)
	if err != nil || len(unlisted) == 0 {
		return err
	}
	if unlisted, err = reclaim(ctx, tx, merchant, unlisted); err != nil {
		return err
	}
	return r.report(ctx, tx, merchant, unlisted)
}

// reclaim hands back to rematch the lines that were set aside because Semel did not yet know the processor's name
// for their payment. It returns the findings that have no such line.
func reclaim(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, unlisted []finding) (rest []finding, _ error) {
	names := make([]string, len(unlisted))
	for i := range unlisted {
		names[i] = unlisted[i].Body.Evidence.ProcessorReference
	}
	lines, err := store.Query(ctx, tx, scanLine, selectLines+`
		WHERE state = 'outside' AND level = 'processor' AND coalesce(payment_id, charge_id, operation_id, order_id) = ANY ($2) AND merchant + 0 = $1`,
		merchant.Number, names)
	if err != nil {
		return nil, err
	}
	reclaimed := map[string]bool{}
	for _, line := range lines {
		reclaimed[cmp.Or(line.PaymentID, line.ChargeID, line.OperationID, line.OrderID)] = true
	}
	for i := range unlisted {
		if !reclaimed[names[i]] {
			rest = append(rest, unlisted[i])
		}
	}
	return rest, reopen(ctx, tx, merchant.Number, lines)
}

// reopen takes back what lines that were set aside have posted, and leaves them to rematch.
func reopen(ctx context.Context, tx pgx.Tx, merchant int32, outside []*row) error {
	var sums postings
	var keys [][16]byte
	for _, line := range outside {
		sums.addLine(line, match.Outside, -1)
		keys = append(keys, line.key)
	}
	if _, err := tx.Exec(ctx, "UPDATE semel.statement_lines SET state = 'differs' WHERE key = ANY ($1)", keys); err != nil {
		return err
	}
	return sums.queue(ctx, tx, merchant)
}

var takePostings = &store.Statement{Guard: true, SQL: `
	WITH given AS (SELECT id::uuid FROM json_array_elements_text($1) id),
	taken AS (DELETE FROM semel.postings WHERE id = ANY (ARRAY(SELECT id FROM given)) RETURNING id)
	SELECT ARRAY(SELECT id FROM given EXCEPT SELECT id FROM taken)`}

// conclude closes what late lines have made good, and posts what is queued.
func (r *Reconciler) conclude(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, fresh []listing) error {
	err := r.closeWhere(ctx, tx, merchant, fromEntries, `(
		SELECT true FROM semel.statement_lines l WHERE l.merchant = $1 AND l.entry = d.entry AND (NOT l.unsettled OR d.unsettled) LIMIT 1)`)
	if err = cmp.Or(err, r.closeConfirmed(ctx, tx, merchant)); err != nil {
		return err
	}
	type queued struct {
		id    id.ID
		entry ledger.Entry
	}
	all, err := store.Query(ctx, tx, func(source pgx.CollectableRow) (q queued, err error) {
		var given ledger.Entry
		err = source.Scan(raw(&q.id), &given.Kind, &given.Money.Amount, &given.Money.Currency, &given.Processor, raw(&given.Subject), &given.EffectiveAt)
		q.entry = ledger.Post(given.Kind, given.Money)
		q.entry.Processor, q.entry.Subject, q.entry.EffectiveAt = given.Processor, given.Subject, given.EffectiveAt
		return q, err
	}, `SELECT id, kind, amount, currency, processor, statement, effective_at FROM semel.postings WHERE merchant = $1
		ORDER BY effective_at, kind, currency`, merchant.Number)
	for err == nil && len(all) > 0 {
		some, change := all[:min(len(all), rowsPerCommit)], &store.Change{Merchant: merchant.Number}
		for _, q := range some {
			change.Writes = append(change.Writes, store.NewWrite(takePostings, q.id, uuid.UUID(q.id)))
			change.Entries = append(change.Entries, q.entry)
		}
		all, err = all[len(some):], r.store.Commit(change)
	}
	if err != nil || len(fresh) == 0 {
		return err
	}
	ids := make([][16]byte, len(fresh))
	for i := range fresh {
		ids[i] = fresh[i].id
	}
	_, err = tx.Exec(ctx, "UPDATE semel.statements SET compared = true WHERE merchant = $1 AND id = ANY ($2)", merchant.Number, ids)
	return err
}
