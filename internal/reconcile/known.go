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
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// stored is what matters of a line when a later file lists it again.
type stored struct {
	statement id.ID
	money     money.Money
	fee       int64
	original  money.Money
	// unnamed says that it was set aside without naming a payment.
	lacksPayout, unnamed, movesMoney bool
}

// correctedBy reports whether a line has other amounts now. A file that only leaves out a column corrects nothing,
// and nor does a row that may be one of several alike.
func (s *stored) correctedBy(r *row) bool {
	if s.money != (money.Money{Amount: r.Gross, Currency: r.Currency}) || !s.movesMoney && r.Kind != statement.NoMoney {
		return true
	}
	return !r.Anonymous && r.Alike == 0 &&
		(s.fee != r.Fee && (r.Fee != 0 || r.Format != statement.Mapped) || s.original != r.Original && r.Original.Currency != "")
}

// markKnown flags the lines that an earlier import stored.
func markKnown(ctx context.Context, tx pgx.Tx, rows []*row) error {
	keys := make([][16]byte, len(rows))
	for i, r := range rows {
		keys[i], r.known, r.corrects = r.key, false, false
	}
	var (
		byKey   map[id.ID]*row
		key     id.ID
		earlier stored
	)
	found, _ := tx.Query(ctx, `
		SELECT key, statement, gross, currency, fee, coalesce(paid, 0), coalesce(paid_currency, ''), payout IS NULL,
		       state = 'outside' AND level = 'processor' AND payment_id IS NULL, kind <> 'no_money'
		FROM semel.statement_lines WHERE key = ANY ((SELECT $1::uuid[])::uuid[])`, keys)
	_, err := pgx.ForEachRow(found, []any{
		raw(&key), raw(&earlier.statement), &earlier.money.Amount, (*string)(&earlier.money.Currency), &earlier.fee,
		&earlier.original.Amount, (*string)(&earlier.original.Currency), &earlier.lacksPayout, &earlier.unnamed, &earlier.movesMoney,
	}, func() error {
		if byKey == nil {
			byKey = make(map[id.ID]*row, len(rows))
			for _, r := range rows {
				byKey[r.key] = r
			}
		}
		r := byKey[key]
		r.earlier, r.corrects = earlier, earlier.correctedBy(r)
		r.known = !r.corrects
		return nil
	})
	return err
}

// amendments are what a chunk says about lines that were stored before.
type amendments struct {
	paidOut, named                  [][16]byte
	payouts, paymentIDs, references []string
}

// note reports whether the line is new to its payout.
func (a *amendments) note(r *row) bool {
	if !r.known {
		return true
	}
	if r.earlier.unnamed && cmp.Or(r.PaymentID, r.Reference) != "" {
		a.named, a.paymentIDs, a.references = append(a.named, r.key), append(a.paymentIDs, r.PaymentID), append(a.references, r.Reference)
	}
	paidOut := r.earlier.lacksPayout && r.Payout != ""
	if paidOut {
		a.paidOut, a.payouts = append(a.paidOut, r.key), append(a.payouts, r.Payout)
	}
	return paidOut
}

func (a *amendments) apply(ctx context.Context, tx pgx.Tx, merchant int32) error {
	if a.paidOut == nil && a.named == nil {
		return nil
	}
	updates := &pgx.Batch{}
	updates.Queue(`UPDATE semel.statement_lines l SET payout = n.payout FROM unnest($1::uuid[], $2::text[]) n (key, payout)
		WHERE l.key = ANY ($1) AND l.key = n.key`, a.paidOut, a.payouts)
	updates.Queue(`UPDATE semel.statement_lines l SET payment_id = nullif(n.payment_id, ''), reference = nullif(n.reference, '')
		FROM unnest($1::uuid[], $2::text[], $3::text[]) n (key, payment_id, reference)
		WHERE l.key = ANY ($1) AND l.key = n.key`, a.named, a.paymentIDs, a.references)
	if err := tx.SendBatch(ctx, updates).Close(); err != nil || a.named == nil {
		return err
	}
	named, err := store.Query(ctx, tx, scanLine, selectLines+"WHERE key = ANY ($1)", a.named)
	return cmp.Or(err, reopen(ctx, tx, merchant, named))
}

// seam holds the known lines of a file for as long as they may be other rows that only look like an earlier file's.
type seam struct {
	rows     []*row
	overlaps bool
}

// mostAtSeam bounds the memory for them. It is a day of a busy shop.
const mostAtSeam = 20_000

func (s *seam) note(r *row) {
	if s.overlaps {
		return
	}
	if r.ID != "" || len(s.rows) == mostAtSeam ||
		len(s.rows) > 0 && (s.rows[0].earlier.statement != r.earlier.statement || !match.SameMinute(s.rows[0].Time, r.Time)) {
		s.rows, s.overlaps = nil, true
		return
	}
	s.rows = append(s.rows, new(*r))
}

// firstAlike is the key of the first of a file's identical rows.
func (r *row) firstAlike() statement.Key { return r.Key.Skip(-r.Alike) }

// joinSeam counts those rows after all if the files show that they were split, and warns if they show nothing.
func (im *importer) joinSeam(ctx context.Context, tx pgx.Tx) error {
	rows, counts := im.seam.rows, &im.result.Lines
	if len(rows) == 0 {
		return nil
	}
	var earlier match.Edges
	err := tx.QueryRow(ctx, "SELECT first_line_at, last_line_at, first_lines, last_lines FROM semel.statements WHERE merchant = $1 AND id = $2",
		im.merchant.Number, optionalID(rows[0].earlier.statement)).Scan(&earlier.First, &earlier.Last, &earlier.FirstLines, &earlier.LastLines)
	if err != nil {
		return err
	}
	evidence, alike := match.Seam{At: rows[0].Time, Shared: len(rows), Adds: counts.Read > counts.Known}, map[statement.Key]int{}
	var numbers []int
	for _, r := range rows {
		alike[r.firstAlike()]++
		evidence.Named, numbers = evidence.Named || !r.Anonymous, shown(numbers, r.Number)
	}
	for _, copies := range alike {
		evidence.Different, evidence.Single = len(alike), evidence.Single || copies == 1
	}
	other := ledger.StatementPrefix.Format(rows[0].earlier.statement)
	switch evidence.Judge(im.span.Edges, earlier) {
	case match.Overlap:
		return nil
	case match.Unclear:
		im.warn("lines %v have no id and are like lines of %s, and nothing tells whether the two files overlap; they were counted once. "+
			"If they are other lines, import one file that has all the rows of %s", numbers, other, evidence.At.Format(time.DateOnly))
		return nil
	}
	im.warn("lines %v are like lines of %s, and were counted as others, since this file continues that one", numbers, other)
	// They get the keys that they would have in one file.
	for taken := slices.Clone(rows); len(taken) > 0; taken = slices.DeleteFunc(taken, func(r *row) bool { return !r.known }) {
		for _, r := range taken {
			r.key = id.ID(statement.Key(r.key).Skip(alike[r.firstAlike()]))
		}
		if err := markKnown(ctx, tx, taken); err != nil {
			return err
		}
	}
	counts.Known -= int64(len(rows))
	return im.storeLines(ctx, tx, rows)
}

// shown adds a line's number to those that a warning lists.
func shown(numbers []int, number int) []int {
	const most = 20
	return append(numbers[:min(len(numbers), most-1)], number)
}
