package sandbox

import (
	"cmp"
	"time"

	"github.com/semel/semel/internal/money"
)

const squareLocation = "SANDBOX"

// squareBody is any reply, or the object of any event.
type squareBody struct {
	Errors   []squareError    `json:"errors,omitempty"`
	Payment  *squarePayment   `json:"payment,omitzero"`
	Refund   *squareRefund    `json:"refund,omitzero"`
	Dispute  *squareDispute   `json:"dispute,omitzero"`
	Payments []*squarePayment `json:"payments,omitempty"`
	Payouts  []squarePayout   `json:"payouts,omitempty"`
	Entries  []squareEntry    `json:"payout_entries,omitempty"`
	Cursor   string           `json:"cursor,omitzero"`
}

type squareError struct {
	Category string `json:"category"`
	Code     string `json:"code"`
	Detail   string `json:"detail"`
}

type squarePayment struct {
	ID           string      `json:"id"`
	Status       string      `json:"status"`
	Reference    string      `json:"reference_id"`
	Amount       money.Money `json:"amount_money"`
	Approved     money.Money `json:"approved_money"`
	Refunded     money.Money `json:"refunded_money,omitzero"`
	SourceType   string      `json:"source_type"`
	CreatedAt    time.Time   `json:"created_at"`
	DelayedUntil time.Time   `json:"delayed_until"`
	RefundIDs    []string    `json:"refund_ids,omitempty"`
}

var squareStatuses = map[Status]string{
	Pending: "PENDING", Authorized: "APPROVED", Captured: "COMPLETED", Declined: "FAILED", Voided: "CANCELED", Returned: "FAILED",
}

func squarePaymentOf(p *Payment) *squarePayment {
	view := &squarePayment{
		ID: p.ID(), Status: squareStatuses[p.Status], Reference: p.Reference, SourceType: "CARD",
		Amount: p.money(cmp.Or(p.Lowered, p.Amount)), Approved: p.money(p.Amount),
		CreatedAt: p.createdAt(), DelayedUntil: p.createdAt().Add(HoldLifetime),
	}
	if refunded := p.sum(Refunded); refunded > 0 {
		view.Refunded = p.money(refunded)
	}
	if p.Method == MethodBankDebit {
		view.SourceType = "BANK_ACCOUNT"
	}
	for _, part := range p.Parts {
		if part.IsRefund() {
			view.RefundIDs = append(view.RefundIDs, part.ID)
		}
	}
	return view
}

type squareRefund struct {
	ID        string      `json:"id"`
	Status    string      `json:"status"`
	PaymentID string      `json:"payment_id"`
	Amount    money.Money `json:"amount_money"`
	Reason    string      `json:"reason,omitzero"`
}

type squareDispute struct {
	ID      string        `json:"id"`
	State   string        `json:"state"`
	Amount  money.Money   `json:"amount_money"`
	Payment squareDetails `json:"disputed_payment"`
}

func squarePartOf(p *Payment, part Part) squareBody {
	status := map[PartStatus]string{
		Refunded: "COMPLETED", RefundFailed: "FAILED", DisputeOpen: "EVIDENCE_REQUIRED", DisputeWon: "WON", DisputeLost: "LOST",
	}[part.Status]
	if part.IsRefund() {
		return squareBody{Refund: &squareRefund{part.ID, status, p.ID(), p.money(part.Amount), part.Operation}}
	}
	return squareBody{Dispute: &squareDispute{part.ID, status, p.money(part.Amount), squareDetails{PaymentID: p.ID()}}}
}

type squarePayout struct {
	ID          string      `json:"id"`
	Status      string      `json:"status"`
	LocationID  string      `json:"location_id"`
	CreatedAt   time.Time   `json:"created_at"`
	Amount      money.Money `json:"amount_money"`
	ArrivalDate string      `json:"arrival_date"`
}

type squareDetails struct {
	PaymentID string `json:"payment_id"`
	RefundID  string `json:"refund_id,omitzero"`
	DisputeID string `json:"dispute_id,omitzero"`
}

type squareEntry struct {
	ID          string        `json:"id"`
	PayoutID    string        `json:"payout_id"`
	Type        string        `json:"type"`
	EffectiveAt time.Time     `json:"effective_at"`
	Gross       money.Money   `json:"gross_amount_money"`
	Fee         money.Money   `json:"fee_amount_money"`
	Net         money.Money   `json:"net_amount_money"`
	Charge      squareDetails `json:"type_charge_details,omitzero"`
	Refund      squareDetails `json:"type_refund_details,omitzero"`
	Dispute     squareDetails `json:"type_dispute_details,omitzero"`
}

func squareEntryOf(m Movement) squareEntry {
	amount := func(minor int64) money.Money { return money.Money{Amount: minor, Currency: m.Money.Currency} }
	entry := squareEntry{
		ID: "poe_" + m.ID + string(m.Kind), PayoutID: squarePayoutID(m), Type: "ADJUSTMENT", EffectiveAt: m.At,
		Gross: amount(m.Gross()), Fee: amount(m.Fee), Net: amount(m.Gross() - m.Fee),
	}
	switch m.Kind {
	case MoveCapture:
		entry.Type, entry.Charge = "CHARGE", squareDetails{PaymentID: m.PaymentID}
	case MoveRefund:
		entry.Type, entry.Refund = "REFUND", squareDetails{PaymentID: m.PaymentID, RefundID: m.ID}
	case MoveDisputeOpened, MoveDisputeWon:
		entry.Type, entry.Dispute = "DISPUTE", squareDetails{PaymentID: m.PaymentID, DisputeID: m.ID}
	}
	return entry
}
