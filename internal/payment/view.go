package payment

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
)

// View is a payment as the API and events show it.
type View struct {
	ID                  string            `json:"id"`
	OrderID             string            `json:"order_id"`
	Status              Status            `json:"status" enum:"processing,requires_action,unknown,authorized,captured,canceled,failed"`
	Amount              int64             `json:"amount" doc:"In minor units."`
	Currency            money.Currency    `json:"currency" doc:"ISO 4217, in upper case."`
	AmountCaptured      int64             `json:"amount_captured"`
	AmountRefunded      int64             `json:"amount_refunded"`
	AmountRefundPending int64             `json:"amount_refund_pending" doc:"Reserved by refunds that are not decided."`
	AmountDisputed      int64             `json:"amount_disputed" doc:"In disputes that are open or lost."`
	NextAction          *Action           `json:"next_action"`
	Failure             *Failure          `json:"failure"`
	ProcessorReference  *string           `json:"processor_reference"`
	CreatedAt           time.Time         `json:"created_at"`
	ExpiresAt           time.Time         `json:"expires_at,omitzero" doc:"When the buyer's time to act, or the hold, runs out."`
	Description         string            `json:"description,omitzero"`
	Metadata            map[string]string `json:"metadata,omitempty"`
}

// RefundView is a refund as the API and events show it.
type RefundView struct {
	ID                 string         `json:"id"`
	PaymentID          string         `json:"payment_id"`
	Status             Status         `json:"status" enum:"processing,unknown,succeeded,failed"`
	Amount             int64          `json:"amount" doc:"In minor units."`
	Currency           money.Currency `json:"currency"`
	Failure            *Failure       `json:"failure"`
	ProcessorReference *string        `json:"processor_reference"`
	Cause              Cause          `json:"cause,omitzero" enum:"outside,late_success" doc:"Set when no request asked for the refund: it was made at the processor, or it reverses a charge that succeeded after it was given up."`
	CreatedAt          time.Time      `json:"created_at"`
}

// DisputeView is a dispute as events show it.
type DisputeView struct {
	PaymentID          string         `json:"payment_id"`
	Status             string         `json:"status" enum:"opened,won,lost"`
	Amount             int64          `json:"amount"`
	Currency           money.Currency `json:"currency"`
	ProcessorReference string         `json:"processor_reference"`
}

// View shows the payment.
func (p *Payment) View() View {
	view := View{
		ID: id.Payment.Format(p.ID), OrderID: p.OrderID, Status: p.Status(),
		Amount: p.Money.Amount, Currency: p.Money.Currency,
		AmountCaptured: p.Captured, AmountRefunded: p.Refunded(),
		AmountRefundPending: p.RefundPending(), AmountDisputed: p.Disputed(),
		ProcessorReference: nullable(p.ProcessorReference), CreatedAt: p.ID.Time(),
		Description: p.Description, Metadata: p.Metadata,
	}
	if p.Returned {
		// Only what was refunded before the money went back was ever ours to give.
		view.AmountCaptured = view.AmountRefunded
	}
	switch view.Status {
	case StatusRequiresAction:
		view.NextAction, view.ExpiresAt = p.Action, p.ExpiresAt
	case StatusAuthorized:
		view.ExpiresAt = p.ExpiresAt
	case StatusCanceled, StatusFailed:
		view.Failure = p.Failure
	}
	return view
}

// WithoutSecrets is the view for events and operators, which are stored and passed on in clear.
func (v View) WithoutSecrets() View {
	if v.NextAction != nil {
		action := Action{Type: v.NextAction.Type, URL: v.NextAction.URL}
		// Some processors put the client secret into the challenge's address.
		if strings.Contains(action.URL, "secret") {
			action.URL = ""
		}
		v.NextAction = &action
	}
	return v
}

// OperationID names operation n. For a refund it is the refund's id.
func (p *Payment) OperationID(n int) id.ID {
	return p.ID.Child(uint16(n), binary.BigEndian.Uint16(p.Operations[n].Root[:]))
}

// RefundView shows operation n, which is a refund.
func (p *Payment) RefundView(n int) RefundView {
	op := &p.Operations[n]
	return RefundView{
		ID: id.Refund.Format(p.OperationID(n)), PaymentID: id.Payment.Format(p.ID), Status: op.Status(),
		Amount: op.Amount, Currency: p.Money.Currency, Failure: op.Failure,
		ProcessorReference: nullable(op.ID), Cause: op.Cause, CreatedAt: op.AcceptedAt,
	}
}

// RefundViews shows the payment's refunds, oldest first.
func (p *Payment) RefundViews() []RefundView {
	views := []RefundView{}
	for n := range p.Operations {
		if p.Operations[n].Kind == Refund {
			views = append(views, p.RefundView(n))
		}
	}
	return views
}

// DisputeView shows dispute n.
func (p *Payment) DisputeView(n int) DisputeView {
	dispute := p.Disputes[n]
	return DisputeView{id.Payment.Format(p.ID), dispute.Status, dispute.Amount, p.Money.Currency, dispute.ID}
}

func nullable(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
