package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

const insertPayout = `INSERT INTO semel.payouts AS p (id, statement, merchant, processor, implied, line, name, refs, currency, amount, due_at)
	VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT (id) `

func (im *importer) payoutArguments(payoutID id.ID, r *row, implied bool) []any {
	return []any{
		optionalID(payoutID), optionalID(im.id), im.merchant.Number, im.account.Number, implied, optionalID(r.key), r.Payout,
		redacted(r.References), r.Currency, -r.Gross, cmp.Or(r.PayoutDate, r.Time),
	}
}

// storePayout records a payout's line. Another line for the same payout in the same kind of report is a duplicate.
func (im *importer) storePayout(ctx context.Context, tx pgx.Tx, r *row) error {
	payoutID := r.key
	if r.Payout = cmp.Or(r.Payout, r.OperationID, r.PaymentID, r.OrderID, r.ID); r.Payout != "" {
		// A name that is free text may be the same every day.
		payoutID = hash(r.processor, r.Series, r.Payout, r.Currency, r.Gross, r.Time.UTC().Format(time.DateOnly))
	}
	inserted, err := tx.Exec(ctx, insertPayout+"DO NOTHING", im.payoutArguments(payoutID, r, false)...)
	if err == nil && inserted.RowsAffected() == 0 {
		r.Repeat = 1
		r.judge(&im.matcher)
	}
	return err
}

type batchKey struct {
	series   statement.Series
	name     string
	currency money.Currency
}

// batch adds up the lines of a file that are new to a payout.
type batch struct {
	listed, paid             int64
	first, last, due, paidAt time.Time
	implied, strangers       bool
	// sample is the key of one line, if possible one with an entry, by which another report's payout can be found.
	sample  id.ID
	matched bool
}

func (im *importer) addToBatch(r *row) {
	if r.Payout == "" || r.Level != statement.Processor || r.Unsettled || r.Repeat > 0 || r.Kind == statement.NoMoney {
		return
	}
	key := batchKey{r.Series, r.Payout, r.Currency}
	b := im.batches[key]
	if b == nil {
		b = &batch{implied: match.ImpliesPayouts(r.Format), due: cmp.Or(r.PayoutDate, r.Time, im.result.ImportedAt).UTC(), sample: r.key}
		key.name = strings.Clone(key.name) // It is part of the row's text.
		im.batches[key] = b
	}
	if r.Kind == statement.Payout {
		b.paid, b.paidAt = b.paid-(r.Gross-r.Fee), r.Time
		return
	}
	if !b.matched && r.verdict.Entry != 0 {
		b.sample, b.matched = r.key, true
	}
	b.listed, b.strangers = b.listed+r.Gross-r.Fee, b.strangers || r.verdict.State == match.Outside
	match.Widen(&b.first, &b.last, cmp.Or(r.verdict.BookedAt, r.Time))
}

// storeBatches adds the sums to those of earlier files. Where a format lists no payouts, the sum is the payout.
func (im *importer) storeBatches(ctx context.Context, tx pgx.Tx) error {
	writes := &pgx.Batch{}
	for key, b := range im.batches {
		batchID := hash(im.account.Number, key.series, key.name, key.currency)
		if !b.implied {
			writes.Queue(`INSERT INTO semel.batches AS b VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) ON CONFLICT (id) DO UPDATE
				SET statement = $2, listed = b.listed + $7, first_at = least(b.first_at, $8), last_at = greatest(b.last_at, $9),
				    strangers = b.strangers OR $10, paid = b.paid + $11, paid_at = greatest(b.paid_at, $12)`,
				optionalID(batchID), optionalID(im.id), im.merchant.Number, im.account.Number, key.name, key.currency,
				b.listed, zeronull.Timestamptz(b.first), zeronull.Timestamptz(b.last), b.strangers, b.paid, zeronull.Timestamptz(b.paidAt))
			continue
		}
		payout := &row{key: b.sample, statement: im.id, processor: im.account.Number, Line: statement.Line{
			Kind: statement.Payout, Payout: key.name, Currency: key.currency, Gross: -b.listed, Time: b.due,
		}}
		writes.Queue(insertPayout+"DO UPDATE SET amount = p.amount + excluded.amount RETURNING same_as IS NULL", im.payoutArguments(batchID, payout, true)...).
			QueryRow(func(result pgx.Row) error {
				var counts bool
				err := result.Scan(&counts)
				if counts {
					im.postings.addLine(payout, match.Booked, 1)
				}
				return err
			})
	}
	clear(im.batches)
	return tx.SendBatch(ctx, writes).Close()
}

// selectUnbalanced finds the payouts that are not the sum of their lines, although nothing else can explain that: no
// line of theirs differs, and between the payouts before and after them all that moved is in some payout.
const selectUnbalanced = `
	SELECT id, statement, processor, name, currency, listed, paid, paid_at
	FROM semel.batches b, LATERAL (SELECT
		(SELECT max(last_at) FROM semel.batches WHERE merchant = $1 AND processor = b.processor AND id <> b.id
		 AND last_at BETWEEN b.first_at - $3::interval AND b.first_at) AS previous,
		(SELECT min(first_at) FROM semel.batches WHERE merchant = $1 AND processor = b.processor AND id <> b.id
		 AND last_at BETWEEN b.last_at AND b.last_at + $3::interval AND first_at >= b.last_at) AS next OFFSET 0
	) neighbours, LATERAL (SELECT coalesce(previous, first_at - $3::interval) AS since, coalesce(next, greatest(last_at, paid_at)) AS until) period
	WHERE merchant = $1 AND listed <> paid AND paid <> 0 AND first_at IS NOT NULL
	  -- The ledger cannot tell whether strangers paid before the statements begin.
	  AND (previous IS NOT NULL OR NOT strangers)
	  AND NOT EXISTS (SELECT FROM semel.statement_lines WHERE merchant = $1 AND payout = b.name AND state IN ('differs', 'resolved') OFFSET 0)
	  AND NOT EXISTS (
		SELECT FROM semel.statement_lines WHERE merchant = $1 AND level = 'processor' AND entry IS NULL AND at BETWEEN since AND until
		  AND processor = b.processor AND NOT unsettled AND state IN ('outside', 'booked') AND (payout IS NULL OR kind = 'payout' AND gross > 0) OFFSET 0)
	  AND NOT EXISTS (
		SELECT FROM semel.ledger_entries e WHERE merchant = $1 AND processor = b.processor AND kind = ANY ($2)
		  AND position > (SELECT semel.position_before('ledger_entries', 'booked_at', $1, since))
		  AND position <= (SELECT semel.position_before('ledger_entries', 'booked_at', $1, until))
		  AND NOT EXISTS (SELECT FROM semel.statement_lines WHERE merchant = $1 AND entry = e.position AND payout IS NOT NULL OFFSET 0) OFFSET 0)`

// compareBatches checks each payout against the sum of its lines.
func (r *Reconciler) compareBatches(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, fresh []listing) error {
	if len(fresh) == 0 {
		return nil
	}
	var seen [][16]byte
	found, err := store.Query(ctx, tx, func(source pgx.CollectableRow) (f finding, err error) {
		var batchID, statementID id.ID
		var listed, paid money.Money
		var evidence Evidence
		err = source.Scan(raw(&batchID), raw(&statementID), &f.Processor, &evidence.Payout, &listed.Currency, &listed.Amount, &paid.Amount, &evidence.Time)
		paid.Currency, evidence.Time, evidence.Statement = listed.Currency, evidence.Time.UTC(), ledger.StatementPrefix.Format(statementID)
		f.Fingerprint, f.Source, f.Payout = fingerprint(batchID, listed.Amount, paid.Amount), fromBatches, uuid.UUID(batchID)
		f.Body = Discrepancy{
			Kind: match.AmountMismatch, Level: statement.Processor, Ours: listed, Theirs: paid, Evidence: evidence,
			Detail:     fmt.Sprintf("the payout is %s, and its lines come to %s", paid, listed),
			Adjustment: match.Difference(ledger.Adjustment, listed, paid),
		}
		seen = append(seen, f.Fingerprint)
		return f, err
	}, selectUnbalanced, merchant.Number, match.MovementKinds(), match.Bridge)
	if err = cmp.Or(err, r.report(ctx, tx, merchant, found)); err != nil {
		return err
	}
	return r.closeOthers(ctx, tx, merchant, fromBatches, time.Time{}, seen)
}
