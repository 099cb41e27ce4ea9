package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/statement"
)

const (
	// Below so many charges, a look-up for each is as quick.
	fewestScanned = 200
	samples       = 16
	// A scan reads a row in a fraction of the time of a look-up, so it may read this many for each line.
	scannedPerLine = 4
	// restChunks is how long scanAhead rests once the lines have turned out to be scattered.
	restChunks = 20
)

// scanAhead finds most of a chunk's charges without a descent through each index for each. Statements are mostly in
// order of time, and so are payments' ids, so a few samples show which stretch of the tables to read.
func (f *finder) scanAhead(ctx context.Context, tx pgx.Tx, rows []*row) error {
	charges := slices.DeleteFunc(slices.Clone(rows), func(r *row) bool {
		return r.Kind != statement.Charge || r.Paid().Amount <= 0 || cmp.Or(r.PaymentID, r.Reference) == ""
	})
	if f.rest--; f.rest > 0 || len(charges) < fewestScanned {
		return nil
	}
	from, to, err := f.stretch(ctx, tx, charges)
	if err != nil || from.IsZero() {
		return err
	}
	byName, err := f.scan(ctx, tx, from, to, scannedPerLine*len(charges), slices.ContainsFunc(charges, func(r *row) bool { return r.PaymentID == "" }))
	found := 0
	for _, r := range charges {
		if record := byName[cmp.Or(r.PaymentID, r.Reference)]; record != nil && len(record.Movements) > 0 {
			r.record, found = record, found+1
		}
	}
	if found < len(charges)/scannedPerLine {
		f.rest = restChunks
	}
	return err
}

// stretch takes the middle half of the samples and widens it, so that one old payment does not stretch it over months.
func (f *finder) stretch(ctx context.Context, tx pgx.Tx, charges []*row) (from, to id.ID, _ error) {
	sampled := make([]*row, samples)
	for i := range sampled {
		sampled[i] = charges[(2*i+1)*len(charges)/(2*samples)]
	}
	err := f.probe(ctx, tx, sampled)
	var times []time.Time
	for _, r := range sampled {
		if r.record != nil {
			times = append(times, r.record.ID.Time())
		}
	}
	if err != nil || len(times) < samples/2 {
		return from, to, err
	}
	slices.SortFunc(times, time.Time.Compare)
	low, high := times[len(times)/4], times[len(times)-1-len(times)/4]
	margin := high.Sub(low)*2/3 + time.Millisecond
	return id.Earliest(low.Add(-margin)), id.Earliest(high.Add(margin)), nil
}

// scan returns the captured payments of a stretch by the processor's names, and if asked by Semel's references too.
// The records have only what a charge needs.
func (f *finder) scan(ctx context.Context, tx pgx.Tx, from, to id.ID, most int, withReferences bool) (map[string]*match.Record, error) {
	var (
		byName, byID = make(map[string]*match.Record, most/scannedPerLine), make(map[id.ID]*match.Record, most/scannedPerLine)
		next         candidate
		movement     = match.Movement{Kind: ledger.Capture}
		listings     []int32
		queries      pgx.Batch
	)
	each := func(sql string, argument any, targets []any, do func()) {
		queries.Queue(sql, optionalID(from), f.merchant.Number, argument, optionalID(to), most).Query(func(found pgx.Rows) error {
			_, err := pgx.ForEachRow(found, targets, func() error { do(); return nil })
			return err
		})
	}
	each(`SELECT id, coalesce(processor_reference, '') FROM (SELECT * FROM semel.payment_states WHERE id BETWEEN $1 AND $4 ORDER BY id LIMIT $5) s
		WHERE merchant = $2 AND status = $3`, payment.StatusCaptured, []any{raw(&next.ID), &next.ProcessorReference}, func() {
		record := &match.Record{ID: next.ID, Status: payment.StatusCaptured, ProcessorReference: next.ProcessorReference}
		byID[record.ID], byName[record.ProcessorReference] = record, record
	})
	// A payment that was held first has three entries.
	each(`SELECT subject, processor, currency, position, amount, booked_at, `+listedBy+`
		FROM (SELECT * FROM semel.ledger_entries WHERE subject BETWEEN $1 AND $4 ORDER BY subject LIMIT 3 * $5) e WHERE kind = 'capture'`,
		f.lastListed, []any{raw(&next.ID), &next.Processor, (*string)(&next.Currency), &movement.Position, &movement.Amount, &movement.BookedAt, &listings}, func() {
			if record := byID[next.ID]; record != nil {
				record.Processor, record.Currency, record.Movements = next.Processor, next.Currency, append(record.Movements, f.listed(movement, listings))
			}
		})
	each("SELECT id, order_digest, root FROM semel.payments WHERE merchant = $2 AND id BETWEEN $1 AND $4 AND $3 ORDER BY id LIMIT $5",
		withReferences, []any{raw(&next.ID), (*[16]byte)(&next.order), (*[16]byte)(&next.root)}, func() {
			byName[payment.NewReference(next.order, next.root)] = byID[next.ID]
		})
	return byName, tx.SendBatch(ctx, &queries).Close()
}
