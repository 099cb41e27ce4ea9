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
	// Amount is in minor units. For Adjust it replaces the proposed adjustment, and is positive if there is more money
	// than the books say. For Refund it replaces the overcharge.
	Amount   int64  `json:"amount,omitzero"`
	By       string `json:"by"`
	RefundID string `json:"refund_id,omitzero"`
}

// ErrNotOpen means that a discrepancy has closed itself or was resolved in another way.
var ErrNotOpen = errors.New("the discrepancy is no longer open; if something still differs, a newer one has taken its place")

// errOutdated means that the books or the statements have changed since the last Compare.
var errOutdated = errors.New("statements are being imported; try again")

// Whatever a resolution settles is kept from being matched, and so posted, a second time.
var (
	settleLines = &store.Statement{Rank: 1, SQL: `UPDATE semel.statement_lines l SET state = 'resolved', posted = n.posted
		FROM json_to_recordset($1) n (key uuid, posted jsonb) WHERE l.key = n.key`}
	settlePayouts = &store.Statement{Rank: 1, SQL: `UPDATE semel.payouts SET done = true, arrived = CASE WHEN arrived <> 0 THEN amount ELSE 0 END
		WHERE id = ANY (ARRAY(SELECT json_array_elements_text($1)::uuid))`}
	settleBatches = &store.Statement{Rank: 1, SQL: `UPDATE semel.batches b SET listed = b.listed + n.amount
		FROM json_to_recordset($1) n (key uuid, amount bigint) WHERE b.id = n.key`}
	compareAgain = &store.Statement{Rank: 1, SQL: `UPDATE semel.statements s SET compared = false
		FROM json_to_recordset($1) n (merchant integer, key uuid) WHERE (s.merchant, s.id) = (n.merchant, n.key)`}
)

// settled is a row for those statements.
type settled struct {
	Merchant int32           `json:"merchant"`
	Key      uuid.UUID       `json:"key"`
	Posted   []match.Posting `json:"posted,omitzero"`
	Amount   int64           `json:"amount"`
}

// Resolve ends an open discrepancy, with its entries, event and audit record in one commit. Asking again for the same
// changes nothing. A faulty decision is an *Error, and a refund that the payment does not allow a *payment.Refusal.
func (r *Reconciler) Resolve(ctx context.Context, merchant *store.Merchant, by store.Actor, discrepancyID id.ID, decision Resolution) (result Discrepancy, err error) {
	decision.By = by.Name
	decision.Note = cut(pan.Redact(strings.TrimSpace(strings.ReplaceAll(strings.ToValidUTF8(decision.Note, "?"), "\x00", ""))), longestText)
	if err := decision.check(); err != nil {
		return result, err
	}
	attempt := func(tx pgx.Tx) error {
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
		past, err := stillHolds(ctx, tx, merchant, f)
		if err != nil {
			return err
		}
		return r.resolve(ctx, merchant, by, f, past, decision)
	}
	if err = r.locked(ctx, merchant, attempt); errors.Is(err, errOutdated) {
		if err = r.Compare(ctx, merchant); err == nil {
			err = r.locked(ctx, merchant, attempt)
		}
	}
	return result, err
}

// stillHolds keeps a proposal from being posted after a file, a webhook or another resolution has overtaken it. It
// returns the past of the discrepancy's line.
func stillHolds(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, f *finding) (match.Past, error) {
	if fresh, err := listings(ctx, tx, merchant, "NOT compared"); err != nil || len(fresh) > 0 {
		return match.Past{}, cmp.Or(err, errOutdated)
	}
	if f.Source != fromLines {
		return match.Past{}, nil
	}
	lines, err := store.Query(ctx, tx, scanLine, selectLines+"WHERE key = $1 AND state = 'differs'", [16]byte(f.Line))
	if err != nil || len(lines) == 0 {
		return match.Past{}, cmp.Or(err, errOutdated)
	}
	finder, err := newFinder(ctx, tx, merchant)
	if err == nil {
		err = finder.find(ctx, tx, lines)
	}
	if lines[0].judge(new(match.Matcher)); err == nil && lines[0].finding().Fingerprint != f.Fingerprint {
		err = errOutdated
	}
	return lines[0].past, err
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

func (r *Reconciler) resolve(ctx context.Context, merchant *store.Merchant, by store.Actor, f *finding, past match.Past, decision Resolution) error {
	mend := f.Body.Adjustment
	switch currency := cmp.Or(f.Body.Theirs.Currency, f.Body.Ours.Currency); {
	case decision.Action == Dismiss:
		mend = nil
	case decision.Action == Refund:
		if err := r.refund(ctx, merchant, by, f, &decision); err != nil {
			return err
		}
		if f.Source == fromListing {
			// Otherwise the charge's line would ask for the same refund again.
			mend = match.Difference(ledger.Adjustment, money.Money{}, money.Money{Amount: decision.Amount, Currency: f.Body.Ours.Currency})
		}
	case currency == "" || decision.Amount == 0 && len(mend) == 0:
		return &Error{"amount", "no adjustment follows from this discrepancy; give an amount, or dismiss it"}
	case decision.Amount != 0:
		kind := ledger.Adjustment
		if f.Body.Level == statement.Bank {
			kind = ledger.PayoutAdjustment
		}
		mend = match.Replace(mend, match.Posting{Kind: kind, Money: money.Money{Amount: decision.Amount, Currency: currency}})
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
	change.Writes = f.settle(past, mend)
	f.Body.Resolution, f.Body.Adjustment = decision, mend
	f.move(change, merchant, by, Resolved, strings.TrimSpace(string(decision.Action)+" "+decision.RefundID)+": "+decision.Note)
	if err := r.store.Commit(change); err != nil {
		return err
	}
	discrepanciesMoved.WithLabelValues(string(Resolved)).Inc()
	return nil
}

// settle records what a resolution has posted with the line, payout or batch that it is about.
func (f *finding) settle(past match.Past, mend []match.Posting) (writes []store.Write) {
	if len(mend) > 0 {
		past.Posted = past.Mended(f.Entry, mend)
	}
	if f.Line != uuid.Nil && f.Body.Level != statement.Network {
		writes = append(writes, store.NewWrite(settleLines, id.ID(f.Line), settled{Key: f.Line, Posted: past.Posted}))
	}
	switch {
	case f.Payout == uuid.Nil || len(mend) == 0:
		return writes
	case f.Source == fromBatches:
		return append(writes, store.NewWrite(settleBatches, id.ID(f.Payout), settled{Key: f.Payout, Amount: mend[0].Amount}))
	}
	// Other entries for the same payout have to be compared with what is left of it.
	statementID, _ := ledger.StatementPrefix.Parse(f.Body.Evidence.Statement)
	return append(writes, store.NewWrite(settlePayouts, id.ID(f.Payout), f.Payout),
		store.NewWrite(compareAgain, statementID, settled{Merchant: f.Merchant, Key: uuid.UUID(statementID)}))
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
	amount := cmp.Or(decision.Amount, match.Overcharge(f.Body.Adjustment, f.Body.Ours, f.Body.Theirs, p.Money.Currency))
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
