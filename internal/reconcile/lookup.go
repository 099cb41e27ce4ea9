package reconcile

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// finder finds the payments that lines name.
type finder struct {
	merchant *store.Merchant
	// lastListed is the newest entry that any stored line is about. Later ones need no look at the lines.
	lastListed int64
	// adjusted has what operators have posted about entries and charges.
	adjusted map[adjustedThing][]match.Posting
	// rest counts the chunks for which scanAhead is not to be tried.
	rest int

	// byName has the payments of the loaded days, by the hash of each capture's, refund's and dispute's name.
	byName map[uint64]id.ID
	days   map[time.Time]bool
	seed   maphash.Seed
}

// adjustedThing is an entry's position, or else the processor's id of a charge.
type adjustedThing struct {
	entry  int64
	charge string
}

func newFinder(ctx context.Context, tx pgx.Tx, merchant *store.Merchant) (*finder, error) {
	f := &finder{merchant: merchant, byName: map[uint64]id.ID{}, days: map[time.Time]bool{}, seed: maphash.MakeSeed()}
	f.adjusted = map[adjustedThing][]match.Posting{}
	var thing adjustedThing
	var mend []match.Posting
	resolved, _ := tx.Query(ctx, `
		SELECT coalesce(entry, 0), coalesce(CASE WHEN entry IS NULL THEN body->'evidence'->>'processor_reference' END, ''), body->'adjustment'
		FROM semel.discrepancies WHERE merchant = $1 AND status = 'resolved' AND (entry IS NOT NULL OR source = $2) AND body->'adjustment' IS NOT NULL`,
		merchant.Number, fromListing)
	_, err := pgx.ForEachRow(resolved, []any{&thing.entry, &thing.charge, &mend}, func() error {
		f.adjusted[thing] = match.Sum(f.adjusted[thing], slices.DeleteFunc(mend, func(p match.Posting) bool { return !match.IsAdjustment(p) }))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f, tx.QueryRow(ctx, "SELECT coalesce(max(entry), 0) FROM semel.statement_lines WHERE merchant = $1 AND entry IS NOT NULL",
		merchant.Number).Scan(&f.lastListed)
}

// candidate is a payment that a key leads to.
type candidate struct {
	match.Record
	merchant int32
	order    payment.OrderDigest
	root     payment.Root
}

// Each finds the payments p for the keys in $1. OFFSET makes every join a probe of an index.
const (
	byOrder = `unnest($1::uuid[]) WITH ORDINALITY k (key, n) CROSS JOIN LATERAL (
		SELECT p.id, p.merchant, order_digest, root, status, processor_reference, progress FROM semel.payments p
		LEFT JOIN LATERAL (SELECT * FROM semel.payment_states WHERE id = p.id OFFSET 0) s ON true WHERE order_digest = k.key OFFSET 0) p`
	byID                 = "unnest($1::uuid[]) WITH ORDINALITY k (key, n) " + statesWhere + "id = k.key OFFSET 0) p"
	byProcessorReference = "unnest($1::text[]) WITH ORDINALITY k (key, n) " + statesWhere + `processor_reference = k.key COLLATE "C" OFFSET 0) p`
	statesWhere          = "CROSS JOIN LATERAL (SELECT *, " + noID + " AS order_digest, " + noID + " AS root FROM semel.payment_states WHERE "
)

// find sets the record of each line that names one of the merchant's payments, trying the surest names first.
func (f *finder) find(ctx context.Context, tx pgx.Tx, rows []*row) error {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r *row) bool {
		return r.Level != statement.Processor || r.Kind == statement.Payout || r.Kind == statement.Fee || r.Kind == statement.NoMoney
	})
	for _, r := range rows {
		if r.Kind == statement.Charge && r.PaymentID != "" && r.Repeat == 0 {
			r.past.Adjusted = f.adjusted[adjustedThing{charge: r.PaymentID}]
		}
	}
	if err := f.scanAhead(ctx, tx, rows); err != nil {
		return err
	}
	return f.probe(ctx, tx, rows)
}

func (f *finder) probe(ctx context.Context, tx pgx.Tx, rows []*row) error {
	ours := func(_ *row, c *candidate) bool { return c.merchant == f.merchant.Number }
	err := search(ctx, tx, f, rows, byProcessorReference, func(r *row) (string, bool) { return r.PaymentID, r.PaymentID != "" }, ours)
	err = cmp.Or(err, search(ctx, tx, f, rows, byOrder, func(r *row) (pgtype.UUID, bool) {
		order, valid := payment.ParseReference(r.Reference)
		return optionalID(id.ID(order)), valid
	}, func(r *row, c *candidate) bool {
		if !ours(r, c) {
			r.Reference = "" // Another merchant shares the processor account.
		}
		return payment.NewReference(c.order, c.root) == r.Reference
	}))
	for _, name := range []func(*row) string{
		func(r *row) string { return r.ChargeID },
		func(r *row) string { return r.OperationID },
		func(r *row) string { return r.OrderID }, // A column named only as a reference ends up here.
	} {
		err = cmp.Or(err, search(ctx, tx, f, rows, byProcessorReference, func(r *row) (string, bool) {
			return name(r), r.Reference == "" && r.PaymentID == "" && name(r) != ""
		}, ours))
	}
	err = cmp.Or(err, search(ctx, tx, f, rows, byID, func(r *row) (pgtype.UUID, bool) { return optionalID(r.payment), !r.payment.IsZero() && r.OrderID == "" }, ours))
	err = cmp.Or(err, f.findByOperation(ctx, tx, rows))
	// An order may have several attempts. The rules refuse a line that has another payment's id at the processor.
	return cmp.Or(err, search(ctx, tx, f, rows, byOrder, func(r *row) (pgtype.UUID, bool) {
		return optionalID(id.ID(payment.DigestOrder(f.merchant.ID, r.OrderID))), r.Reference == "" && r.OrderID != ""
	}, func(r *row, c *candidate) bool {
		return r.record == nil || len(c.Movements) > 0 && r.record.Status != payment.StatusCaptured
	}))
}

// search looks up the lines that have no record yet, and gives each the last candidate that it accepts.
func search[Key any](ctx context.Context, tx pgx.Tx, f *finder, rows []*row, source string, keyOf func(*row) (Key, bool), accepts func(*row, *candidate) bool) error {
	var keys []Key
	var asked []*row
	for _, r := range rows {
		if r.record != nil {
			continue
		}
		if key, has := keyOf(r); has {
			keys, asked = append(keys, key), append(asked, r)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	found, _ := tx.Query(ctx, `
		SELECT k.n, p.id, p.merchant, coalesce(e.processor, 0), p.order_digest, p.root, coalesce(e.currency, ''), coalesce(p.status, 'processing'),
		       coalesce(p.processor_reference, ''), p.progress::text, coalesce(e.position, 0), coalesce(e.kind, ''), coalesce(e.part, 0::smallint),
		       coalesce(e.amount, 0), coalesce(e.booked_at, 'epoch'), `+listedBy+`
		FROM `+source+` LEFT JOIN LATERAL (SELECT * FROM semel.ledger_entries WHERE subject = p.id AND kind = ANY ($4) OFFSET 0) e ON true`,
		keys, f.merchant.Number, f.lastListed, match.MovementKinds())
	var (
		n, previous int64
		next        candidate
		current     *candidate
		movement    match.Movement
		listings    []int32
	)
	offer := func() {
		if current != nil && accepts(asked[previous-1], current) {
			asked[previous-1].record = &current.Record
		}
	}
	_, err := pgx.ForEachRow(found, []any{
		&n, raw(&next.ID), &next.merchant, &next.Processor, (*[16]byte)(&next.order), (*[16]byte)(&next.root), (*string)(&next.Currency),
		(*string)(&next.Status), &next.ProcessorReference, &next.Progress, &movement.Position, (*string)(&movement.Kind), &movement.Part,
		&movement.Amount, &movement.BookedAt, &listings,
	}, func() error {
		// Nested loops return a payment's rows together.
		if current == nil || n != previous || next.ID != current.ID {
			offer()
			current, previous = new(next), n
		}
		if movement.Position != 0 {
			current.Movements = append(current.Movements, f.listed(movement, listings))
		}
		return nil
	})
	offer()
	return err
}

// listedBy selects, for each line of the entry e, its series and whether it has posted. $2 is the merchant, and $3 is
// lastListed.
const listedBy = `CASE WHEN e.position <= $3 THEN (
	SELECT array_agg(ARRAY[series, (state = 'matched' OR posted <> '[]' IS TRUE)::integer]) FROM semel.statement_lines
	WHERE merchant = $2 AND entry = e.position AND (state IN ('matched', 'relisted') OR posted IS NOT NULL)) END`

func (f *finder) listed(movement match.Movement, listings []int32) match.Movement {
	movement.Amount, movement.Adjusted = match.Signed(movement.Kind, movement.Amount), f.adjusted[adjustedThing{entry: movement.Position}]
	for pair := range slices.Chunk(listings, 2) {
		movement.ListedBy = append(movement.ListedBy, statement.Series(pair[0]))
		movement.Posted = movement.Posted || pair[1] == 1
	}
	return movement
}

// findByOperation serves lines that name only a charge, refund or dispute, as Stripe's balance history does. No index
// has those names, since payments would pay for it, so it reads them from the days around each line.
func (f *finder) findByOperation(ctx context.Context, tx pgx.Tx, rows []*row) error {
	const day, daysBefore, daysAfter = 24 * time.Hour, 3, 1
	name := func(r *row) string {
		if r.record != nil || r.Reference != "" || r.PaymentID != "" {
			return ""
		}
		return cmp.Or(r.ChargeID, r.OperationID)
	}
	for _, r := range rows {
		for offset := -daysBefore; offset <= daysAfter && name(r) != ""; offset++ {
			if start := r.Time.UTC().Truncate(day).AddDate(0, 0, offset); !f.days[start] {
				f.days[start] = true
				if err := f.loadNames(ctx, tx, start, start.Add(day)); err != nil {
					return err
				}
			}
		}
	}
	return search(ctx, tx, f, rows, byID, func(r *row) (pgtype.UUID, bool) {
		paymentID, found := f.byName[maphash.String(f.seed, name(r))]
		return optionalID(paymentID), found
	}, func(r *row, c *candidate) bool {
		return slices.Contains(c.Names(), cmp.Or(r.ChargeID, r.OperationID))
	})
}

func (f *finder) loadNames(ctx context.Context, tx pgx.Tx, from, to time.Time) error {
	var record match.Record
	rows, _ := tx.Query(ctx, `
		SELECT subject, (SELECT progress::text FROM semel.payment_states WHERE id = subject) FROM semel.ledger_entries
		WHERE merchant = $1 AND position > (SELECT semel.position_before('ledger_entries', 'booked_at', $1, $2))
		  AND position <= (SELECT semel.position_before('ledger_entries', 'booked_at', $1, $3)) AND kind = ANY ($4)`,
		f.merchant.Number, from, to, match.MovementKinds())
	_, err := pgx.ForEachRow(rows, []any{raw(&record.ID), &record.Progress}, func() error {
		for _, name := range record.Names() {
			f.byName[maphash.String(f.seed, name)] = record.ID
		}
		return nil
	})
	return err
}
