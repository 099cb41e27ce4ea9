package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// mergeReports sees to it that what another kind of report has listed counts once. Lines that match an entry have
// met there already.
func (im *importer) mergeReports(ctx context.Context, tx pgx.Tx) error {
	if im.unsettled || im.result.Lines.Read == 0 {
		return nil
	}
	from, to := cmp.Or(im.span.First, im.result.ImportedAt).Add(-match.TwinsWithin), cmp.Or(im.span.Last, im.result.ImportedAt).Add(match.TwinsWithin)
	// otherKinds is null if no statement is near.
	otherKinds, err := store.QueryOne(ctx, tx, pgx.RowTo[pgtype.Bool], `
		SELECT bool_or(series <> $6 OR cardinality(series) > 1) FROM semel.statements
		WHERE merchant = $1 AND processor = $2 AND level = $3 AND NOT unsettled AND last_line_at >= $4 AND first_line_at <= $5 AND series <> '{}'`,
		im.merchant.Number, im.processor(), im.result.Level, from, to, im.series)
	if err != nil || !otherKinds.Valid {
		return err
	}
	anyNew := im.result.Lines.Read > im.result.Lines.Known
	if anyNew && otherKinds.Bool {
		if err := im.relistTwins(ctx, tx, from, to); err != nil {
			return err
		}
	}
	if anyNew && im.result.Level == statement.Processor && (otherKinds.Bool || im.withoutIDs) {
		if err := im.holdBackRivals(ctx, tx, from, to); err != nil {
			return err
		}
	}
	if !otherKinds.Bool {
		return nil
	}
	if im.bookedFees {
		if err := im.doubtFees(ctx, tx, from, to); err != nil {
			return err
		}
	}
	return im.replaceImpliedPayouts(ctx, tx, from, to.Add(match.LatestArrival))
}

// Matched lines are many, and matter only beside a line that was set aside without naming a payment.
const selectSightings = selectLines + `WHERE key = ANY (ARRAY(
		SELECT key FROM semel.statement_lines WHERE merchant = $1 AND level = $3 AND entry IS NULL AND at BETWEEN $4 AND $5
		UNION ALL
		SELECT key FROM semel.statement_lines WHERE merchant = $1 AND state IN ('differs', 'resolved') AND entry IS NOT NULL
		UNION ALL
		SELECT key FROM semel.statement_lines WHERE merchant = $1 AND state = 'matched'
		  AND entry > (SELECT semel.position_before('ledger_entries', 'booked_at', $1, $4::timestamptz - $6::interval))
		  AND entry <= (SELECT semel.position_before('ledger_entries', 'booked_at', $1, $5))
		  AND EXISTS (SELECT FROM semel.statement_lines WHERE merchant = $1 AND level = $3 AND entry IS NULL AND at BETWEEN $4 AND $5
		              AND processor = $2 AND state = 'outside' AND coalesce(payment_id, charge_id) IS NULL AND $3 = 'processor')))
	AND processor = $2 AND at BETWEEN $4 AND $5 AND repeat = 0 AND NOT unsettled AND state <> 'ignored' AND kind <> 'no_money'
	ORDER BY currency, gross, at, statement, number`

func (im *importer) relistTwins(ctx context.Context, tx pgx.Tx, from, to time.Time) error {
	var (
		group             []*row
		relisted, counted [][16]byte
		unnamed           []int
	)
	pair := func() {
		sightings := make([]match.Sighting, len(group))
		for i, r := range group {
			sightings[i] = match.Sighting{
				Line: &r.Line, Key: r.key, Twin: r.twin, State: r.verdict.State,
				New:      r.statement == im.id && !im.standing[r.key],
				Stranger: r.payment.IsZero() && (r.Reference == "" || r.Kind == statement.Fee),
			}
		}
		for _, twins := range match.FindTwins(sightings) {
			line, twin := group[twins.Relisted], group[twins.Counted]
			relisted, counted = append(relisted, line.key), append(counted, twin.key)
			if line.statement != im.id {
				im.postings.addLine(line, line.verdict.State, -1)
				continue
			}
			im.count(line, -1)
			if im.result.Lines.Known++; !twins.Named {
				unnamed = shown(unnamed, line.Number)
			}
		}
		group = group[:0]
	}
	found, _ := tx.Query(ctx, selectSightings, im.merchant.Number, im.processor(), im.result.Level, from, to, match.Bridge)
	defer found.Close()
	for found.Next() {
		r, err := scanLine(found)
		if err != nil {
			return err
		}
		if len(group) > 0 && (r.Gross != group[0].Gross || r.Currency != group[0].Currency) {
			pair()
		}
		group = append(group, r)
	}
	if pair(); found.Err() != nil {
		return found.Err()
	}
	if slices.Sort(unnamed); unnamed != nil {
		im.warn("lines such as %v were not counted again: another kind of report has lines of the same amounts and times", unnamed)
	}
	for start := 0; start < len(relisted); start += linesPerChunk {
		end := min(start+linesPerChunk, len(relisted))
		// The payout that stays answers to the other's names too.
		_, err := tx.Exec(ctx, `
			WITH lines AS (
				UPDATE semel.statement_lines l SET state = 'relisted', entry = NULL, twin = n.twin FROM unnest($2::uuid[], $3::uuid[]) n (key, twin)
				WHERE l.key = ANY ($2) AND l.key = n.key RETURNING l.key, l.twin, l.kind, l.payout
			), gone AS (
				DELETE FROM semel.payouts p USING lines l
				WHERE l.kind = 'payout' AND (p.merchant, p.name, p.line) = ($1, coalesce(l.payout, ''), l.key) RETURNING l.twin, p.name, p.refs)
			UPDATE semel.payouts p SET refs = p.refs || gone.refs || gone.name FROM gone WHERE p.merchant = $1 AND p.line = gone.twin`,
			im.merchant.Number, relisted[start:end], counted[start:end])
		if err != nil {
			return err
		}
	}
	return nil
}

// replaceImpliedPayouts lets a payout that one report lists stand for the sum that another implies, which may lack
// some lines. They are the same if they have a line or a name in common, or if a payout without lines has the amount.
func (im *importer) replaceImpliedPayouts(ctx context.Context, tx pgx.Tx, from, to time.Time) error {
	implied, err := store.Query(ctx, tx, func(source pgx.CollectableRow) (*row, error) {
		r := &row{statement: im.id, processor: im.processor(), Line: statement.Line{Kind: statement.Payout}}
		err := source.Scan(raw(&r.key), &r.Payout, &r.Gross, &r.Currency, &r.Time)
		r.Time = r.Time.UTC()
		return r, err
	}, `SELECT id, name, -amount, currency, due_at FROM semel.payouts
		WHERE merchant = $1 AND processor = $2 AND due_at BETWEEN $3 AND $4 AND implied AND same_as IS NULL ORDER BY due_at`,
		im.merchant.Number, im.processor(), from, to)
	for i := 0; err == nil && i < len(implied); i++ {
		var replaced pgconn.CommandTag
		if replaced, err = tx.Exec(ctx, replaceImplied, optionalID(implied[i].key), match.TwinsWithin, match.LatestArrival); replaced.RowsAffected() > 0 {
			im.postings.addLine(implied[i], match.Booked, -1)
		}
	}
	return err
}

const replaceImplied = `
	WITH i AS (
		SELECT p.*, p.name || ARRAY(
			SELECT payout FROM semel.statement_lines WHERE merchant = l.merchant AND entry = l.entry
			UNION ALL SELECT payout FROM semel.statement_lines WHERE key = l.twin
			UNION ALL SELECT payout FROM semel.statement_lines WHERE twin = l.key) AS names
		FROM semel.payouts p, LATERAL (SELECT * FROM semel.statement_lines WHERE key = p.line OFFSET 0) l WHERE p.id = $1
	), same AS (
		SELECT p.id FROM i JOIN semel.payouts p ON (p.merchant, p.processor, p.currency) = (i.merchant, i.processor, i.currency)
		WHERE NOT p.implied AND p.due_at BETWEEN i.due_at - $3::interval AND i.due_at + $3::interval AND (
			(p.name || p.refs) && i.names
			OR p.amount = i.amount AND p.due_at BETWEEN i.due_at - $2::interval AND i.due_at + $2::interval
			   AND NOT EXISTS (SELECT FROM semel.batches WHERE (merchant, processor, name) = (p.merchant, p.processor, p.name) AND last_at IS NOT NULL)
			   AND NOT EXISTS (SELECT FROM semel.payouts WHERE merchant = p.merchant AND same_as = p.id))
		ORDER BY (p.name || p.refs) && i.names DESC, p.amount <> i.amount, abs(extract(epoch FROM p.due_at - i.due_at)) LIMIT 1
	), listed AS (
		UPDATE semel.payouts p SET refs = p.refs || i.name, done = p.done OR i.done, bank_line = coalesce(p.bank_line, i.bank_line),
		                           arrived = CASE WHEN p.done THEN p.arrived ELSE i.arrived END
		FROM i, same WHERE p.id = same.id)
	UPDATE semel.payouts p SET same_as = same.id FROM same WHERE p.id = $1`
