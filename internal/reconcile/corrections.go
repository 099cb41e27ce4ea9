package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// A line that comes back with other amounts replaces its stored row, so the newest import has the last word. The row
// hands on what the books have for it, and only the difference is ever proposed.

// inherit gives the corrections among the rows their past, and returns them.
func (im *importer) inherit(ctx context.Context, tx pgx.Tx, rows []*row) (corrections []*row, _ error) {
	var keys [][16]byte
	byKey := map[id.ID]*row{}
	for _, r := range rows {
		if r.corrects {
			keys, byKey[r.key] = append(keys, r.key), r
		}
	}
	if keys == nil {
		return nil, nil
	}
	versions, err := store.Query(ctx, tx, scanLine, selectLines+"WHERE key = ANY ($1) ORDER BY number", keys)
	if err != nil {
		return nil, err
	}
	if err := im.refuseOtherAccounts(ctx, tx, versions); err != nil {
		return nil, err
	}
	updates := &pgx.Batch{}
	for _, earlier := range versions {
		r := byKey[earlier.key]
		if r.Level == statement.Processor && !earlier.twin.IsZero() {
			if earlier, err = im.correctTwin(ctx, tx, r, earlier, updates); err != nil {
				return nil, err
			} else if r.known {
				im.result.Lines.Known++
				continue
			}
		}
		switch state := earlier.verdict.State; {
		case r.Level == statement.Processor:
			im.inheritLine(r, earlier, updates)
		case state == match.Matched:
			im.undoArrival(earlier, updates)
		case state != match.Outside && (len(earlier.past.Posted) > 0 || state == match.Relisted):
			r.known, r.corrects, im.uncorrected = true, false, shown(im.uncorrected, r.Number)
			im.result.Lines.Known++
			continue
		}
		corrections, im.corrected = append(corrections, r), shown(im.corrected, r.Number)
	}
	return corrections, tx.SendBatch(ctx, updates).Close()
}

// refuseOtherAccounts keeps one account's line from replacing another's that only has the same id.
func (im *importer) refuseOtherAccounts(ctx context.Context, tx pgx.Tx, versions []*row) error {
	statements := make([][16]byte, len(versions))
	for i := range versions {
		statements[i] = versions[i].statement
	}
	others, err := listings(ctx, tx, im.merchant, "id = ANY ($2) AND processor <> $3", statements, im.processor())
	if err != nil || len(others) == 0 {
		return err
	}
	return &Error{"account", fmt.Sprintf("the file has ids that %s has for other lines of another processor account; name this file's account",
		ledger.StatementPrefix.Format(others[0].id))}
}

func (im *importer) inheritLine(r, earlier *row, updates *pgx.Batch) {
	r.past, r.payment, r.Payout = earlier.past, earlier.payment, cmp.Or(r.Payout, earlier.Payout)
	if state := earlier.verdict.State; state != match.Differs && state != match.Resolved {
		r.past.Posted = match.AppendPostings([]match.Posting{}, &earlier.Line, state)
	}
	if r.past.Posted != nil {
		im.standing[r.key] = true
	}
	r.storeAsDiffering(updates)
	if r.Kind == statement.Payout {
		updates.Queue("UPDATE semel.payouts SET amount = $4, currency = $5 WHERE (merchant, name, line) = ($1, $2, $3) AND NOT implied",
			im.merchant.Number, earlier.Payout, optionalID(r.key), -r.Gross, r.Currency)
	}
	im.leaveBatch(*earlier, r.Format)
}

// storeAsDiffering leaves a stored line to be judged again, against what the books have for it.
func (r *row) storeAsDiffering(updates *pgx.Batch) {
	updates.Queue("UPDATE semel.statement_lines SET state = 'differs', posted = $2 WHERE key = $1", optionalID(r.key), r.past.Posted)
}

func (im *importer) leaveBatch(r row, format statement.Format) {
	r.Format, r.Gross, r.Fee = format, -r.Gross, -r.Fee
	im.addToBatch(&r)
}

// correctTwin serves a line that another kind of report counts for. It turns r into a correction of that report's line
// and returns the stored version, unless that has the new amounts already, which makes r known.
func (im *importer) correctTwin(ctx context.Context, tx pgx.Tx, r, earlier *row, updates *pgx.Batch) (_ *row, err error) {
	counted := earlier
	for !counted.twin.IsZero() {
		if counted, err = store.QueryOne(ctx, tx, scanLine, selectLines+"WHERE key = $1", optionalID(counted.twin)); err != nil {
			return nil, err
		}
	}
	updates.Queue("UPDATE semel.statement_lines SET gross = $2, fee = $3, currency = $4, paid = $5, paid_currency = nullif($6, '') WHERE key = $1",
		optionalID(r.key), r.Gross, r.Fee, r.Currency, optionalInt(r.Original.Amount), r.Original.Currency)
	corrected := *counted
	corrected.Number, corrected.Gross, corrected.Currency, corrected.Original = r.Number, r.Gross, r.Currency, cmp.Or(r.Original, counted.Original)
	if r.Fee != earlier.Fee {
		corrected.Fee = r.Fee // Otherwise this report may have no fees at all.
	}
	im.leaveBatch(*earlier, r.Format)
	earlier.Format, earlier.Gross, earlier.Fee, earlier.Currency = r.Format, r.Gross, r.Fee, r.Currency
	im.addToBatch(earlier)
	if r.known = corrected.Gross == counted.Gross && corrected.Fee == counted.Fee && corrected.Paid() == counted.Paid(); !r.known {
		*r = corrected
	}
	return counted, nil
}

// undoArrival frees the payout of a bank's entry, which is then compared afresh.
func (im *importer) undoArrival(entry *row, updates *pgx.Batch) {
	updates.Queue(`UPDATE semel.payouts SET bank_line = NULL, arrived = 0, done = false
		WHERE merchant = $1 AND bank_line = $2 AND same_as IS NULL RETURNING processor`, im.merchant.Number, optionalID(entry.key)).
		QueryRow(func(result pgx.Row) error {
			var processor int32
			err := result.Scan(&processor)
			if errors.Is(err, pgx.ErrNoRows) {
				return nil
			}
			undone := match.Posting{Kind: ledger.PayoutArrived, Money: money.Money{Amount: -entry.Gross, Currency: entry.Currency}}
			im.postings.add(im.id, processor, undone, entry.Time, string(entry.key[:]))
			return err
		})
}

// replaceLines is copyLines for rows of which some are corrections.
func (im *importer) replaceLines(ctx context.Context, tx pgx.Tx, rows, corrections []*row) (err error) {
	keys, pasts := make([][16]byte, len(corrections)), &pgx.Batch{}
	for i, r := range corrections {
		keys[i] = r.key
		pasts.Queue("UPDATE semel.statement_lines SET posted = $2, doubted = $3 WHERE key = $1", optionalID(r.key), r.posted(), r.past.Doubted)
	}
	if len(keys) > 0 {
		_, err = tx.Exec(ctx, "DELETE FROM semel.statement_lines WHERE key = ANY ($1)", keys)
	}
	if err == nil {
		im.buffer, err = copyLines(ctx, tx, im.merchant.Number, rows, im.buffer)
	}
	if err != nil || len(keys) == 0 {
		return err
	}
	return tx.SendBatch(ctx, pasts).Close()
}
