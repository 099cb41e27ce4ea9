package reconcile

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// reportUnconfirmed opens a discrepancy in the commit that takes a success on trust.
func reportUnconfirmed(change *store.Change, merchant *store.Merchant, p *payment.Payment) {
	f := finding{
		Fingerprint: fingerprint(p.ID, match.Unconfirmed, p.Version), Source: fromEngine, Processor: p.Processor, Payment: uuid.UUID(p.ID),
		Body: Discrepancy{
			Kind: match.Unconfirmed, Level: statement.Processor, Ours: p.Money, Evidence: Evidence{Time: now(), Reference: p.Reference()},
			Detail: "after a restore or a promotion the processor answered with a success that cannot be looked up; " +
				"it may be the replay of a forgotten call, about a payment that was refunded or canceled since",
		},
	}
	f.complete(merchant, p.OrderID, p.ProcessorReference)
	f.move(change, merchant, store.System, Open, string(f.Kind)+": "+f.Body.Detail)
}

// closeConfirmed closes those whose payment has moved money, and has a line for each movement.
func (r *Reconciler) closeConfirmed(ctx context.Context, tx pgx.Tx, merchant *store.Merchant) error {
	return r.closeWhere(ctx, tx, merchant, fromEngine, `(
		SELECT bool_and(EXISTS (SELECT FROM semel.statement_lines WHERE merchant = $1 AND entry = e.position AND state IN ('matched', 'relisted')))
		FROM semel.ledger_entries e WHERE subject = d.payment AND kind = ANY ($3))`, match.MovementKinds())
}
