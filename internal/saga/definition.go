package saga

import (
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
)

// Kind says what can be done about a step once it has run.
type Kind string

// The kinds of step. A safe saga has compensable steps, then at most one pivot, then retriable steps, with
// read-only ones anywhere.
const (
	// ReadOnly steps leave nothing behind.
	ReadOnly Kind = "read_only"
	// Compensable steps can be undone.
	Compensable Kind = "compensable"
	// Pivot is the step that may be refused and cannot be undone. Its success decides the saga.
	Pivot Kind = "pivot"
	// Retriable steps cannot be undone, and must succeed in the end.
	Retriable Kind = "retriable"
)

// Type says what a step does.
type Type string

// The types of step.
const (
	HTTP      Type = "http"
	Authorize Type = "authorize"
	Charge    Type = "charge"
	Capture   Type = "capture"
)

// Definition is what a saga was asked to do, and never changes. Its JSON form is stored, so names may be added but not changed.
type Definition struct {
	Input jsontext.Value `json:"input,omitzero"`
	Steps []Step         `json:"steps"`
}

// Step is one thing to do.
type Step struct {
	Name          string `json:"name"`
	Type          Type   `json:"type"`
	Kind          Kind   `json:"kind"`
	URL           string `json:"url,omitzero"`
	CompensateURL string `json:"compensate_url,omitzero"`
	// Order is set for an authorization or a charge.
	Order *Order `json:"order,omitzero"`
	// Captures names the authorization that a capture takes.
	Captures string `json:"captures,omitzero"`
}

// Order is the payment that a step makes.
type Order struct {
	ID          string            `json:"id"`
	Money       money.Money       `json:"money"`
	Processor   string            `json:"processor,omitzero"`
	Description string            `json:"description,omitzero"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	// Instrument is stored with the step's Progress, which can drop it.
	Instrument payment.Instrument `json:"-"`
}

// DefinitionError says why a definition cannot be safe.
type DefinitionError struct {
	Step   int
	Reason string
}

func (e *DefinitionError) Error() string { return fmt.Sprintf("step %d: %s", e.Step, e.Reason) }

// Define gives each step the kind that it lacks, and refuses steps that could leave a saga half done.
func Define(input jsontext.Value, steps []Step) (*Definition, error) {
	d := &Definition{Input: input, Steps: slices.Clone(steps)}
	d.inferKinds()
	for n := range d.Steps {
		for _, check := range []func(int) string{d.checkShape, d.checkReferences, d.checkPlace} {
			if reason := check(n); reason != "" {
				return nil, &DefinitionError{n, fmt.Sprintf("%q %s", d.Steps[n].Name, reason)}
			}
		}
	}
	return d, nil
}

// Index finds a step by name, or returns -1.
func (d *Definition) Index(name string) int {
	return slices.IndexFunc(d.Steps, func(s Step) bool { return s.Name == name })
}

func (s *Step) takesMoney() bool { return s.Type == Charge || s.Type == Capture }

func (s *Step) irreversible() bool { return s.Kind == Pivot || s.Kind == Retriable }

// inferKinds makes the pivot of the first step that can be one: no step after it may need undoing or be declined.
func (d *Definition) inferKinds() {
	for n := range d.Steps {
		if s := &d.Steps[n]; s.Kind == "" && (s.Type == Authorize || s.CompensateURL != "") {
			s.Kind = Compensable
		}
	}
	passed := false
	for n := range d.Steps {
		s := &d.Steps[n]
		switch {
		case s.Kind != "":
		case passed && s.Type != Charge:
			s.Kind = Retriable
		case !slices.ContainsFunc(d.Steps[n+1:], mayFail):
			s.Kind = Pivot
		case s.takesMoney():
			s.Kind = Compensable
		}
		passed = passed || s.irreversible()
	}
}

func mayFail(s Step) bool {
	return s.Kind == Compensable || s.Kind == Pivot || s.Kind == "" && s.takesMoney()
}

func (d *Definition) checkShape(n int) string {
	switch s := &d.Steps[n]; {
	case s.Kind == "":
		return "cannot be undone, and a later step may fail: give it a compensate_url, or the kind read_only if it changes nothing"
	case s.Type == HTTP && s.Kind == Compensable && s.CompensateURL == "":
		return "is compensable, so it needs a compensate_url"
	case s.CompensateURL != "" && s.Type != HTTP:
		return "is a payment step, which Semel undoes itself: remove its compensate_url"
	case s.CompensateURL != "" && s.Kind != Compensable:
		return "has the kind " + string(s.Kind) + ", so its compensate_url would never be called"
	case s.Type != HTTP && s.Kind == ReadOnly:
		return "moves money, so it cannot be read_only"
	case s.Order != nil && s.Kind == Retriable:
		return "can be declined, so it cannot be retriable"
	}
	return ""
}

func (d *Definition) checkReferences(n int) string {
	s := &d.Steps[n]
	if hold := d.Index(s.Captures); s.Type == Capture && (hold < 0 || hold > n || d.Steps[hold].Type != Authorize) {
		return "must name an earlier authorize step to capture"
	}
	for _, earlier := range d.Steps[:n] {
		switch {
		case earlier.Name == s.Name:
			return "is the name of two steps"
		case s.Type == Capture && earlier.Captures == s.Captures:
			return fmt.Sprintf("captures the same authorization as %q", earlier.Name)
		case s.Order != nil && earlier.Order != nil && s.Order.ID == earlier.Order.ID:
			return fmt.Sprintf("pays the same order_id as %q, and an order is charged only once", earlier.Name)
		}
	}
	return ""
}

func (d *Definition) checkPlace(n int) string {
	s := &d.Steps[n]
	first := slices.IndexFunc(d.Steps[:n], func(s Step) bool { return s.irreversible() })
	if first < 0 {
		return ""
	}
	switch earlier := &d.Steps[first]; {
	case s.Kind == Pivot && earlier.Kind == Pivot:
		return fmt.Sprintf("is a second pivot: if it were refused, the pivot %q could not be undone", earlier.Name)
	case s.Kind == Pivot:
		return fmt.Sprintf("is the pivot, but the retriable step %q comes before it and cannot be undone", earlier.Name)
	case s.Kind == Compensable:
		return fmt.Sprintf("is compensable and may fail, but comes after the %s step %q, which cannot be undone: move it earlier, or make it retriable", earlier.Kind, earlier.Name)
	}
	return ""
}
