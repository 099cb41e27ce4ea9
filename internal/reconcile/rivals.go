package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// selectRivals pairs a payout or set-aside line of the import $3 with the one earlier line that has its name. They
// are of two kinds of report, or else rows of one time without ids. A name that more lines have is free text, or
// that of instalments, and tells nothing.
const selectRivals = `
	WITH named AS (
		SELECT (array_agg(key) FILTER (WHERE statement = $3))[1] AS own, (array_agg(key) FILTER (WHERE statement <> $3))[1] AS earlier,
		       max(series) FILTER (WHERE statement = $3) AS series
		FROM semel.statement_lines, unnest(CASE kind
			WHEN 'payout' THEN ARRAY[payout]
			WHEN 'charge' THEN ARRAY[payment_id, nullif(charge_id, payment_id)]
			ELSE ARRAY[operation_id] END) name
		WHERE merchant = $1 AND level = 'processor' AND entry IS NULL AND at BETWEEN $4 AND $5 AND processor = $2 AND NOT unsettled
		  AND name IS NOT NULL AND (state = 'outside' OR state = 'booked' AND kind = 'payout')
		GROUP BY kind, name, gross > 0
		HAVING count(*) = 2 AND count(*) FILTER (WHERE statement = $3) = 1
		   AND (min(gross), min(fee), min(currency)) <> (max(gross), max(fee), max(currency))
		   AND NOT (min(format) = max(format) AND coalesce(min(account) <> max(account), false))
		   AND CASE WHEN min(series) = max(series) THEN count(line_id) = 0 AND min(at) = max(at) ELSE max(at) - min(at) <= $6 END)
	SELECT DISTINCT ON (own) own, earlier FROM named
	WHERE NOT EXISTS (SELECT FROM semel.statement_lines WHERE twin = earlier AND series = named.series OFFSET 0)`

// holdBackRivals keeps a line from posting beside an earlier one that says the same with another amount. It takes
// over what that one has posted, as a correction does, so its discrepancy proposes the difference.
func (im *importer) holdBackRivals(ctx context.Context, tx pgx.Tx, from, to time.Time) error {
	type rivalry struct{ own, earlier id.ID }
	pairs, err := store.Query(ctx, tx, func(source pgx.CollectableRow) (pair rivalry, err error) {
		err = source.Scan(raw(&pair.own), raw(&pair.earlier))
		return pair, err
	}, selectRivals, im.merchant.Number, im.processor(), optionalID(im.id), from, to, match.TwinsWithin)
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(pairs, linesPerChunk) {
		var keys [][16]byte
		for _, pair := range chunk {
			keys = append(keys, pair.own, pair.earlier)
		}
		lines, err := store.Query(ctx, tx, scanLine, selectLines+"WHERE key = ANY ($1)", keys)
		if err != nil {
			return err
		}
		byKey, updates := map[id.ID]*row{}, &pgx.Batch{}
		for _, r := range lines {
			byKey[r.key] = r
		}
		for _, pair := range chunk {
			if !im.standing[pair.own] {
				im.holdBack(byKey[pair.own], byKey[pair.earlier], updates)
			}
		}
		if err := tx.SendBatch(ctx, updates).Close(); err != nil {
			return err
		}
	}
	return nil
}

func (im *importer) holdBack(own, earlier *row, updates *pgx.Batch) {
	im.count(own, -1)
	own.verdict.State, own.past.Posted = match.Differs, match.AppendPostings([]match.Posting{}, &earlier.Line, earlier.verdict.State)
	im.count(own, 1)
	own.storeAsDiffering(updates)
	if own.Kind != statement.Payout {
		return
	}
	// The bank is expected to have one payout, of the newer amount, unless it has shown the older already.
	updates.Queue("DELETE FROM semel.payouts WHERE (merchant, name, line) = ($1, $2, $3)", im.merchant.Number, own.Payout, optionalID(own.key))
	updates.Queue("UPDATE semel.payouts SET amount = $4, currency = $5 WHERE (merchant, name, line) = ($1, $2, $3) AND NOT done",
		im.merchant.Number, earlier.Payout, optionalID(earlier.key), -own.Gross, own.Currency)
}
