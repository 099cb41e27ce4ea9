package saga

import (
	"cmp"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
)

// View is a saga as the API and events show it.
type View struct {
	ID            string          `json:"id"`
	Status        Status          `json:"status" enum:"running,requires_action,compensating,completed,compensated,parked"`
	CurrentStep   string          `json:"current_step,omitzero" doc:"The step that is being run or undone."`
	NextAction    *payment.Action `json:"next_action" doc:"What the buyer must do for the current step's payment."`
	Failure       *Failure        `json:"failure"`
	ParkedReason  string          `json:"parked_reason,omitzero"`
	RemainsToUndo []string        `json:"remains_to_undo" doc:"The steps that are to be compensated, in that order. While the saga runs, those that a failure would undo."`
	Input         jsontext.Value  `json:"input,omitzero" doc:"Left out of events."`
	Steps         []StepView      `json:"steps"`
	CreatedAt     time.Time       `json:"created_at"`
	Deadline      time.Time       `json:"deadline" doc:"A saga that has not reached its pivot by then is undone."`
	NextTryAt     time.Time       `json:"next_try_at,omitzero"`
	EndedAt       time.Time       `json:"ended_at,omitzero"`
}

// StepView is one step of a View.
type StepView struct {
	Name      string         `json:"name"`
	Type      Type           `json:"type" enum:"http,authorize,charge,capture"`
	Kind      Kind           `json:"kind" enum:"read_only,compensable,pivot,retriable"`
	Status    Status         `json:"status" enum:"pending,running,requires_action,completed,failed,unknown,compensating,compensated,parked"`
	OrderID   string         `json:"order_id,omitzero"`
	PaymentID string         `json:"payment_id,omitzero"`
	Result    jsontext.Value `json:"result,omitzero" doc:"The participant's JSON reply, or the payment's id, status, amount and currency as the step left them. Left out of events."`
	Attempts  []Attempt      `json:"attempts,omitempty" doc:"Oldest first. Left out of events."`
}

// View shows the saga.
func (s *Saga) View() View {
	view := View{
		ID: id.Saga.Format(s.ID), Status: s.Status(), Failure: s.Failure, ParkedReason: s.Parked, Input: s.Input,
		RemainsToUndo: []string{}, Steps: make([]StepView, len(s.Steps)),
		CreatedAt: s.ID.Time(), Deadline: s.Deadline, NextTryAt: s.Turn.DueAt, EndedAt: s.EndedAt,
	}
	for n := range s.Steps {
		step, progress := &s.Steps[n], &s.Progress[n]
		shown := StepView{
			Name: step.Name, Type: step.Type, Kind: step.Kind, Status: cmp.Or(progress.Status, Pending),
			Result: progress.Result, Attempts: progress.Attempts,
		}
		if step.Order != nil {
			shown.OrderID = step.Order.ID
		}
		if !progress.Payment.IsZero() {
			shown.PaymentID = id.Payment.Format(progress.Payment)
		}
		view.Steps[n] = shown
	}
	if s.Ended() {
		return view
	}
	view.CurrentStep, view.Steps[s.Turn.Step].Status = s.Steps[s.Turn.Step].Name, view.Status
	if view.Status == RequiresAction {
		view.NextAction = s.Turn.Action
	}
	for n := s.Turn.Step; n >= 0 && !s.Decided; n-- {
		if s.needsUndo(n) {
			view.RemainsToUndo = append(view.RemainsToUndo, s.Steps[n].Name)
		}
	}
	return view
}

// WithoutSecrets is the view for operators and read-only keys. The input and the results may hold anything.
func (s *Saga) WithoutSecrets() View {
	view := s.View()
	view.Input, view.NextAction = nil, payment.View{NextAction: view.NextAction}.WithoutSecrets().NextAction
	for n := range view.Steps {
		view.Steps[n].Result = nil
	}
	return view
}

// Summary is the view for events and lists.
func (s *Saga) Summary() View {
	view := s.WithoutSecrets()
	for n := range view.Steps {
		view.Steps[n].Attempts = nil
	}
	return view
}
