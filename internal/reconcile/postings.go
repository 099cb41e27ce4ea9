package reconcile

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
)

// postings adds up what lines post. A million lines make one entry for each kind, currency and day, and each payout
// one of its own.
type postings struct {
	sums    map[postingKey]postingSum
	scratch []match.Posting
}

type postingKey struct {
	statement id.ID
	processor int32
	kind      ledger.Kind
	currency  money.Currency
	day       int64
	payout    string
}

type postingSum struct {
	amount int64
	// last is the time of the newest line.
	last time.Time
}

// addLine counts what a line posts in a state, or with a sign of -1 takes that back. One whose past has posted
// something is in such a state only if that is the same.
func (p *postings) addLine(r *row, state match.State, sign int64) {
	if len(r.past.Posted) > 0 {
		return
	}
	p.scratch = match.AppendPostings(p.scratch[:0], &r.Line, state)
	for _, posting := range p.scratch {
		posting.Amount *= sign
		p.add(r.statement, r.processor, posting, r.Time, r.Payout)
	}
}

func (p *postings) add(statementID id.ID, processor int32, posting match.Posting, at time.Time, payout string) {
	_, offset := at.Zone()
	key := postingKey{statementID, processor, posting.Kind, posting.Currency, (at.Unix() + int64(offset)) / (24 * 60 * 60), ""}
	if posting.Kind == ledger.Payout || posting.Kind == ledger.PayoutArrived {
		key.payout = payout
	}
	if p.sums == nil {
		p.sums = map[postingKey]postingSum{}
	}
	sum := p.sums[key]
	if sum.amount += posting.Amount; at.After(sum.last) {
		sum.last = at
	}
	p.sums[key] = sum
}

// queue stores the sums in the transaction that stores their lines.
func (p *postings) queue(ctx context.Context, tx pgx.Tx, merchant int32) error {
	var rows [][]any
	for key, sum := range p.sums {
		if sum.amount != 0 {
			rows = append(rows, []any{merchant, key.processor, optionalID(key.statement), string(key.kind), string(key.currency), sum.amount, sum.last})
		}
	}
	if clear(p.sums); len(rows) == 0 {
		return nil
	}
	_, err := tx.CopyFrom(ctx, pgx.Identifier{"semel", "postings"},
		[]string{"merchant", "processor", "statement", "kind", "currency", "amount", "effective_at"}, pgx.CopyFromRows(rows))
	return err
}
