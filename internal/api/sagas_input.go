package api

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/saga"
)

// defaultSagaTimeout gives a buyer time for a challenge, and frees the stock of one who has left.
const defaultSagaTimeout = 30 * time.Minute

// CreateSagaRequest is the body of a new saga.
type CreateSagaRequest struct {
	Input          jsontext.Value    `json:"input,omitzero" doc:"Any JSON. Every step and compensation is sent it."`
	Steps          []SagaStepRequest `json:"steps" minItems:"1" maxItems:"50" doc:"They run one at a time, in this order."`
	TimeoutSeconds int               `json:"timeout_seconds,omitzero" minimum:"1" maximum:"2592000" doc:"A saga that has not reached its pivot in this time is undone. The default is 1800."`
}

// SagaStepRequest has a name and one of url, authorize, charge and capture.
type SagaStepRequest struct {
	Name          string                `json:"name" minLength:"1" maxLength:"64" doc:"Later steps find this one's result under it."`
	Kind          saga.Kind             `json:"kind,omitzero" enum:"read_only,compensable,pivot,retriable" doc:"By default, authorize and steps with a compensate_url are compensable; the last charge or capture, or else the first other step, is the pivot; and steps after it are retriable."`
	URL           string                `json:"url,omitzero" maxLength:"2048" doc:"Gets a signed POST. 2xx is done and 4xx refused; 408, 409, 429, 5xx and silence mean try again."`
	CompensateURL string                `json:"compensate_url,omitzero" maxLength:"2048" doc:"Undoes the step. It must succeed for a step that never ran, too."`
	Authorize     *CreatePaymentRequest `json:"authorize,omitzero" doc:"Holds the amount. It is undone by a void."`
	Charge        *CreatePaymentRequest `json:"charge,omitzero" doc:"Takes the amount. Before a later pivot it is undone by a refund."`
	Capture       string                `json:"capture,omitzero" maxLength:"64" doc:"The name of an earlier authorize step, whose whole hold this takes."`
}

func (r *CreateSagaRequest) timeout() time.Duration {
	return cmp.Or(time.Duration(r.TimeoutSeconds)*time.Second, defaultSagaTimeout)
}

// check finishes the validation, and lists the request's fields for call.origin.
func (r *CreateSagaRequest) check(policy egress.Policy, live bool) (_ *saga.Definition, form []string, err error) {
	input := object("{}")
	if r.Input != nil {
		err = input.UnmarshalJSON(r.Input)
	}
	if err = cmp.Or(err, checkText("input", string(input))); err != nil {
		return nil, nil, err
	}
	form = []string{string(input), strconv.Itoa(r.TimeoutSeconds)}
	steps := make([]saga.Step, len(r.Steps))
	for n := range r.Steps {
		var fields []string
		if steps[n], fields, err = r.Steps[n].check(policy, live); err != nil {
			return nil, nil, within(fmt.Sprintf("steps[%d]", n), err)
		}
		form = append(append(form, strconv.Itoa(len(fields))), fields...)
	}
	definition, err := saga.Define(jsontext.Value(input), steps)
	if unsafe := (*saga.DefinitionError)(nil); errors.As(err, &unsafe) {
		err = invalid(fmt.Sprintf("steps[%d]", unsafe.Step), unsafe.Reason)
	}
	return definition, form, err
}

func (r *SagaStepRequest) check(policy egress.Policy, live bool) (step saga.Step, form []string, err error) {
	step = saga.Step{Name: r.Name, Kind: r.Kind, URL: r.URL, CompensateURL: r.CompensateURL, Captures: r.Capture}
	given := 0
	for stepType, isGiven := range map[saga.Type]bool{
		saga.HTTP: r.URL != "", saga.Authorize: r.Authorize != nil, saga.Charge: r.Charge != nil, saga.Capture: r.Capture != "",
	} {
		if isGiven {
			step.Type, given = stepType, given+1
		}
	}
	if given != 1 {
		return step, nil, invalid("url", "a step needs exactly one of url, authorize, charge and capture")
	}
	for _, target := range [][2]string{{"url", r.URL}, {"compensate_url", r.CompensateURL}} {
		if target[1] == "" {
			continue
		}
		if err := policy.CheckURL(target[1], live); err != nil {
			return step, nil, invalid(target[0], err.Error())
		}
	}
	form = []string{r.Name, string(step.Type), string(r.Kind), r.URL, r.CompensateURL, r.Capture}
	if body := cmp.Or(r.Authorize, r.Charge); body != nil {
		asked, err := body.check()
		if err == nil && body.Capture != "" && asked.Manual != (step.Type == saga.Authorize) {
			err = invalid("capture", "contradicts the step: authorize only holds, and charge captures")
		}
		if err != nil {
			return step, nil, within(string(step.Type), err)
		}
		form = append(append(form, asked.OrderID), fixedForm(&asked)...)
		step.Order = &saga.Order{
			ID: asked.OrderID, Money: asked.Money, Processor: asked.Processor,
			Description: asked.Description, Metadata: asked.Metadata, Instrument: asked.Instrument,
		}
	}
	return step, form, checkText("name", r.Name)
}

// within puts the name of a nested object before the field that a 400 names.
func within(parent string, err error) error {
	if nested := (*problem.Problem)(nil); errors.As(err, &nested) {
		nested.Detail = parent + "." + nested.Detail
	}
	return err
}
