package reconcile

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// Action is what an operator does about a discrepancy.
type Action string

// Only Refund moves money.
const (
	// Adjust posts the discrepancy's Adjustment.
	Adjust Action = "adjust"
	// Refund returns what was taken too much to the buyer, out of the payment, and adjusts too.
	Refund Action = "refund"
	// Dismiss changes nothing, and the same difference is not reported again.
	Dismiss Action = "dismiss"
)

// Resolution is an operator's decision. Resolve fills in By and RefundID.
type Resolution struct {
	Action Action `json:"action" enum:"adjust,refund,dismiss"`
	Note   string `json:"note"`
	// Amount is in minor units. For Adjust it replaces the proposed entries, and is positive if there is more money
	// than the books say. For Refund it replaces the overcharge.
	Amount   int64  `json:"amount,omitzero"`
	By       string `json:"by"`
	RefundID string `json:"refund_id,omitzero"`
}

// ErrNotOpen means that a discrepancy has closed itself or was resolved in another way.
var ErrNotOpen = errors.New("the discrepancy is no longer open")

// Whatever a resolution settles is kept from being matched, and so posted, a second time.
var (
	settleLines = &store.Statement{Rank: 1, SQL: `UPDATE semel.statement_lines SET state = 'resolved'
		WHERE key = ANY (ARRAY(SELECT json_array_elements_text($1)::uuid))`}
	settlePayouts = &store.Statement{Rank: 1, SQL: `UPDATE semel.payouts SET done = true, arrived = CASE WHEN arrived <> 0 THEN amount ELSE 0 END
		WHERE id = ANY (ARRAY(SELECT json_array_elements_text($1)::uuid))`}
)

// Resolve ends an open discrepancy, with its entries, event and audit record in one commit. Asking again for the same
// changes nothing. A faulty decision is an *Error, and a refund that the payment does not allow a *payment.Refusal.
func (r *Reconciler) Resolve(ctx context.Context, merchant *store.Merchant, by store.Actor, discrepancyID id.ID, decision Resolution) (result Discrepancy, err error) {
	decision.By = by.Name
	decision.Note = cut(pan.Redact(strings.TrimSpace(strings.ReplaceAll(strings.ToValidUTF8(decision.Note, "?"), "\x00", ""))), longestText)
	if err := decision.check(); err != nil {
		return result, err
	}
	err = r.locked(ctx, merchant, func(tx pgx.Tx) error {
		found, err := findings(ctx, tx, "id = $2", merchant.Number, [16]byte(discrepancyID))
		if err != nil || len(found) == 0 {
			return cmp.Or(err, store.ErrNotFound)
		}
		f := &found[0]
		defer func() { result = f.Body }()
		if earlier := f.Body.Resolution; f.Status != Open {
			if earlier.Action == decision.Action && (decision.Amount == 0 || decision.Amount == earlier.Amount) {
				return nil
			}
			return ErrNotOpen
		}
		return r.resolve(ctx, merchant, by, f, decision)
	})
	return result, err
}

func (d Resolution) check() error {
	switch {
	case d.Action != Adjust && d.Action != Refund && d.Action != Dismiss:
		return &Error{"action", "must be adjust, refund or dismiss"}
	case d.Note == "":
		return &Error{"note", "say why, for the audit log"}
	case d.Amount > money.MaxAmount || d.Amount < -money.MaxAmount || d.Amount < 0 && d.Action == Refund:
		return &Error{"amount", "is out of range"}
	case d.Amount != 0 && d.Action == Dismiss:
		return &Error{"amount", "dismissing posts nothing"}
	}
	return nil
}

func (r *Reconciler) resolve(ctx context.Context, merchant *store.Merchant, by store.Actor, f *finding, decision Resolution) error {
	mend := f.Body.Adjustment
	switch currency := cmp.Or(f.Body.Theirs.Currency, f.Body.Ours.Currency); {
	case decision.Action == Dismiss:
		mend = nil
	case decision.Action == Refund:
		if err := r.refund(ctx, merchant, by, f, &decision); err != nil {
			return err
		}
	case currency == "" || decision.Amount == 0 && len(mend) == 0:
		return &Error{"amount", "no adjustment follows from this discrepancy; give an amount, or dismiss it"}
	case decision.Amount != 0:
		kind := ledger.Adjustment
		if f.Body.Level == statement.Bank {
			kind = ledger.PayoutAdjustment
		}
		mend = []match.Posting{{Kind: kind, Money: money.Money{Amount: decision.Amount, Currency: currency}}}
	}
	change := &store.Change{Merchant: merchant.Number}
	for _, posting := range mend {
		entry := ledger.Post(posting.Kind, posting.Money)
		entry.Processor, entry.Subject, entry.EffectiveAt = f.Processor, id.ID(f.ID), f.At
		if posting.Kind.SubjectPrefix() == ledger.StatementPrefix {
			entry.Subject, _ = ledger.StatementPrefix.Parse(f.Body.Evidence.Statement) // Only a line proposes such an entry.
		}
		change.Entries = append(change.Entries, entry)
	}
	if f.Line != uuid.Nil && f.Body.Level != statement.Network {
		change.Writes = append(change.Writes, store.NewWrite(settleLines, id.ID(f.Line), f.Line))
	}
	if f.Payout != uuid.Nil && len(mend) > 0 {
		change.Writes = append(change.Writes, store.NewWrite(settlePayouts, id.ID(f.Payout), f.Payout))
	}
	f.Body.Resolution, f.Body.Adjustment = decision, mend
	f.move(change, merchant, by, Resolved, strings.TrimSpace(string(decision.Action)+" "+decision.RefundID)+": "+decision.Note)
	if err := r.store.Commit(change); err != nil {
		return err
	}
	discrepanciesMoved.WithLabelValues(string(Resolved)).Inc()
	return nil
}

// refund commits a refund that is derived from the discrepancy, so that asking again after a crash finds the first.
// It does not wait for the processor.
func (r *Reconciler) refund(ctx context.Context, merchant *store.Merchant, by store.Actor, f *finding, decision *Resolution) error {
	if f.Payment == uuid.Nil {
		return &Error{"action", "there is no payment to refund; refund at the processor, then adjust or dismiss"}
	}
	p, err := r.store.Payment(ctx, merchant.Number, id.ID(f.Payment))
	if err != nil {
		return err
	}
	amount := decision.Amount
	for _, posting := range f.Body.Adjustment {
		if decision.Amount == 0 && posting.Kind == ledger.Adjustment && posting.Currency == p.Money.Currency {
			amount += posting.Amount
		}
	}
	if amount <= 0 {
		return &Error{"amount", "the buyer was not overcharged in the payment's currency; give the amount to refund"}
	}
	reply, err := r.engine.Refund(ctx, engine.Request{Merchant: merchant, Actor: by, Origin: payment.Root(f.Fingerprint), Deadline: time.Now()}, p.ID, amount)
	if err != nil {
		return err
	}
	refund := reply.Payment.RefundView(reply.Operation)
	decision.RefundID, decision.Amount = refund.ID, refund.Amount
	return nil
}
