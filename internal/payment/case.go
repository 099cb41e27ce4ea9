package payment

import (
	"time"

	"github.com/semel/semel/internal/money"
)

// Case is a payment as an operator sees it: no secrets, but everything that was asked of the processor.
type Case struct {
	View
	// Reference is what to search the processor's dashboard for.
	Reference    string          `json:"reference"`
	InDoubtSince time.Time       `json:"in_doubt_since,omitzero"`
	Parked       string          `json:"parked,omitzero"`
	Operations   []OperationView `json:"operations"`
}

// OperationView is one operation of a Case.
type OperationView struct {
	Kind    Kind        `json:"kind"`
	Money   money.Money `json:"money"`
	Status  Status      `json:"status"`
	Cause   Cause       `json:"cause,omitzero"`
	ID      string      `json:"processor_reference,omitzero"`
	Failure *Failure    `json:"failure,omitzero"`
	// NextTry is set while the operation waits to be sent again.
	NextTry time.Time `json:"next_try,omitzero"`
}

// Case shows the payment to an operator.
func (p *Payment) Case() Case {
	c := Case{View: p.View().WithoutSecrets(), Reference: p.Reference(), InDoubtSince: p.InDoubtSince(), Parked: p.Parked}
	for n := range p.Operations {
		op := &p.Operations[n]
		c.Operations = append(c.Operations, OperationView{op.Kind, p.Call(n).Money, op.Status(), op.Cause, op.ID, op.Failure, op.DueAt})
	}
	return c
}

// NeedsJob reports whether something is still to happen to the payment without a request.
func (p *Payment) NeedsJob() bool {
	return p.Stage == StatusAuthorized || p.find((*Operation).Open) >= 0
}
