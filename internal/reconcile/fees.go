package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/store"
)

// feesBilledWithin is how far back one fee line may add up payments' fees: a month, and some days to bill it.
const feesBilledWithin = 40 * 24 * time.Hour

// selectDoubtedFees finds the fee lines of the import $3 that no other kind of report has, in the currencies in which
// such a report has posted fees that this kind, $4, lacks.
const selectDoubtedFees = `key = ANY (ARRAY(
	WITH fees AS MATERIALIZED (
		SELECT key, statement, series, state, currency, at, fee - gross AS cost FROM semel.statement_lines
		WHERE merchant = $1 AND level = 'processor' AND entry IS NULL AND at BETWEEN $5::timestamptz - $9::interval AND $6
		  AND processor = $2 AND kind = 'fee' AND (state = 'booked' OR posted <> '[]')
	), own AS (SELECT currency, sum(cost) AS cost, array_agg(key) AS keys FROM fees WHERE statement = $3 AND state = 'booked' GROUP BY currency)
	SELECT unnest(keys) FROM own WHERE EXISTS (
		-- Fee lines within this file's period.
		SELECT FROM fees WHERE currency = own.currency AND series <> ALL ($4) AND at BETWEEN $7 AND $8
		  AND NOT EXISTS (SELECT FROM semel.statement_lines WHERE twin = fees.key AND series = ANY ($4) OFFSET 0)
	) OR EXISTS (
		-- A statement whose fees come to the same.
		SELECT FROM semel.statements s WHERE merchant = $1 AND processor = $2 AND NOT series && $4 AND last_line_at >= $5 AND first_line_at <= $6
		  AND own.cost IN (
			(SELECT sum(cost) FROM fees WHERE statement = s.id AND currency = own.currency),
			(SELECT sum(amount) FROM (
				SELECT kind, currency, CASE debit WHEN $10 THEN amount ELSE -amount END AS amount FROM semel.ledger_entries WHERE subject = s.id
				UNION ALL SELECT kind, currency, amount FROM semel.postings WHERE statement = s.id
			) posted WHERE kind = 'fee' AND currency = own.currency))
	) OR EXISTS (
		-- Payments' fees, where this kind lists the payments without.
		SELECT FROM semel.statement_lines l WHERE merchant = $1 AND state = 'relisted' AND series = ANY ($4) AND fee = 0 AND currency = own.currency
		  AND entry > (SELECT semel.position_before('ledger_entries', 'booked_at', $1, $7::timestamptz - $9::interval))
		  AND EXISTS (SELECT FROM semel.statement_lines WHERE merchant = $1 AND entry = l.entry AND state = 'matched' AND fee <> 0 OFFSET 0))))`

// doubtFees keeps a fee from counting twice where one kind of report adds up what another itemizes. Nothing pairs
// such lines, so the later ones post nothing until an operator has looked.
func (im *importer) doubtFees(ctx context.Context, tx pgx.Tx, from, to time.Time) error {
	const sameDay = 24 * time.Hour
	doubted, err := store.Query(ctx, tx, scanLine, selectLines+"WHERE "+selectDoubtedFees,
		im.merchant.Number, im.processor(), optionalID(im.id), im.series, from, to,
		from.Add(match.TwinsWithin).Truncate(sameDay), to.Add(-match.TwinsWithin).Truncate(sameDay).Add(sameDay-time.Microsecond), feesBilledWithin, ledger.Fees)
	doubted = slices.DeleteFunc(doubted, func(r *row) bool { return im.standing[r.key] })
	if err != nil || len(doubted) == 0 {
		return err
	}
	keys := make([][16]byte, len(doubted))
	for i, r := range doubted {
		im.count(r, -1)
		keys[i], r.verdict.State = r.key, match.Differs
		im.count(r, 1)
	}
	_, err = tx.Exec(ctx, "UPDATE semel.statement_lines SET state = 'differs', doubted = true WHERE key = ANY ($1)", keys)
	return err
}
