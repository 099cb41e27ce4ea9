package reconcile

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/store"
)

// Settlement follows one of a payment's ledger entries to the bank, as far as the imported statements go.
type Settlement struct {
	Entry  int64          `json:"entry" doc:"The ledger entry's number."`
	Kind   ledger.Kind    `json:"kind" example:"capture"`
	Money  money.Money    `json:"money" doc:"Money out is negative."`
	Line   *StatementLine `json:"line,omitzero" doc:"The processor's line."`
	Payout string         `json:"payout,omitzero" doc:"The payout that the processor says the line is in."`
	Bank   *StatementLine `json:"bank,omitzero" doc:"The bank's entry for that payout."`
}

// StatementLine is a line of an imported file.
type StatementLine struct {
	Statement string         `json:"statement"`
	Line      int            `json:"line"`
	ID        string         `json:"id,omitzero"`
	Time      time.Time      `json:"time"`
	Gross     int64          `json:"gross"`
	Fee       int64          `json:"fee"`
	Currency  money.Currency `json:"currency"`
}

// Settlements ties each of a payment's captures, refunds and disputes to its line, its payout and the bank's entry.
func (r *Reconciler) Settlements(ctx context.Context, merchant int32, paymentID id.ID) ([]Settlement, error) {
	var keys [][2]pgtype.UUID
	all, err := store.Query(ctx, r.store.Pool, func(source pgx.CollectableRow) (s Settlement, err error) {
		var lines [2]pgtype.UUID
		err = source.Scan(&s.Entry, &s.Kind, &s.Money.Amount, &s.Money.Currency, &s.Payout, &lines[0], &lines[1])
		s.Money.Amount, keys = match.Signed(s.Kind, s.Money.Amount), append(keys, lines)
		return s, err
	}, `SELECT e.position, e.kind, e.amount, e.currency, coalesce(l.payout, ''), l.key, (
			SELECT p.bank_line FROM semel.payouts named JOIN semel.payouts p ON p.id = coalesce(named.same_as, named.id)
			WHERE (named.merchant, named.name, named.currency) = ($1, l.payout, l.currency) AND p.bank_line IS NOT NULL ORDER BY p.amount DESC LIMIT 1)
		FROM (SELECT * FROM semel.ledger_entries WHERE subject = $2 OFFSET 0) e LEFT JOIN LATERAL (
			SELECT * FROM semel.statement_lines WHERE merchant = $1 AND entry = e.position ORDER BY payout IS NULL, state <> 'matched' LIMIT 1
		) l ON true
		WHERE e.merchant = $1 AND e.kind = ANY ($3) ORDER BY e.position`, merchant, [16]byte(paymentID), match.MovementKinds())
	for i := range all {
		for side, target := range []**StatementLine{&all[i].Line, &all[i].Bank} {
			if err == nil && keys[i][side].Valid {
				*target, err = r.line(ctx, keys[i][side])
			}
		}
	}
	return all, err
}

func (r *Reconciler) line(ctx context.Context, key pgtype.UUID) (*StatementLine, error) {
	l, err := store.QueryOne(ctx, r.store.Pool, scanLine, selectLines+"WHERE key = $1", key)
	if err != nil {
		return nil, err
	}
	return &StatementLine{ledger.StatementPrefix.Format(l.statement), l.Number, l.ID, l.Time.UTC(), l.Gross, l.Fee, l.Currency}, nil
}
