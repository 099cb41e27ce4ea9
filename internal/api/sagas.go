package api

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"time"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/orchestrator"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
)

// SagaSecret is what participants verify calls with.
type SagaSecret struct {
	Secret string `json:"secret" doc:"A Standard Webhooks secret."`
}

func init() {
	schemaNames[reflect.TypeFor[saga.View]()] = "Saga"
	schemaNames[reflect.TypeFor[saga.StepView]()] = "SagaStep"
	schemaNames[reflect.TypeFor[saga.Attempt]()] = "SagaAttempt"
	schemaNames[reflect.TypeFor[saga.Failure]()] = "SagaFailure"
}

func (s *Server) sagaRoutes() {
	post := func(r route, done int) route {
		r.method, r.tag, r.resume = http.MethodPost, "Sagas", s.resumeSaga
		r.returns = map[int]reflect.Type{done: reflect.TypeFor[saga.View](), http.StatusAccepted: reflect.TypeFor[saga.View]()}
		return r
	}
	handle(s, post(route{id: "create-saga", path: "/v1/sagas", action: "saga.create",
		fold:    []string{"/steps/*/authorize/currency", "/steps/*/charge/currency"},
		summary: "Run steps to the end, or undo them", detail: "A saga that has ended answers 201, whether its status is completed or compensated."},
		http.StatusCreated), s.createSaga)
	handle(s, post(route{id: "cancel-saga", path: "/v1/sagas/{id}/cancel", action: "saga.cancel",
		summary: "Undo a saga that has not passed its pivot"}, http.StatusOK), s.cancelSaga)
	get(s, route{id: "list-sagas", path: "/v1/sagas", tag: "Sagas", summary: "List sagas, newest first", detail: "Without inputs, results and attempts."}, s.listSagas)
	get(s, route{id: "get-saga", path: "/v1/sagas/{id}", tag: "Sagas", summary: "Get a saga, with every attempt"}, s.getSaga)
	get(s, route{id: "get-saga-secret", path: "/v1/saga_secret", tag: "Sagas", summary: "Get the secret that signs calls to participants",
		returns: map[int]reflect.Type{http.StatusForbidden: nil}}, s.getSagaSecret)
}

func (s *Server) createSaga(ctx context.Context, c *call, in *onlyBody[CreateSagaRequest]) (reply, error) {
	definition, form, err := in.Body.check(s.Egress.Policy, c.merchant.Live)
	if err != nil {
		return reply{}, err
	}
	started, err := s.Sagas.Start(ctx, c.engineRequest(form...), definition, in.Body.timeout())
	return sagaReply(started, false, err)
}

func (s *Server) cancelSaga(ctx context.Context, c *call, in *withBody[EmptyRequest]) (_ reply, err error) {
	if c.subject, err = parseID(id.Saga, in.ID); err != nil {
		return reply{}, err
	}
	canceled, err := s.Sagas.RequestCancel(ctx, c.engineRequest(), c.subject)
	return sagaReply(canceled, true, err)
}

func sagaReply(r orchestrator.Reply, canceler bool, err error) (reply, error) {
	if refusal := (*saga.Refusal)(nil); errors.As(err, &refusal) {
		return reply{}, problem.New(http.StatusServiceUnavailable, idempotency.CodeUnavailable, refusal.Detail)
	}
	if err != nil {
		return reply{}, err
	}
	answer := reply{operation: orchestrator.OperationID(r.Saga.ID, canceler), stored: r.Response != nil}
	if answer.stored {
		answer.Response = *r.Response
	} else {
		answer.Response = renderOpenSaga(r.Saga)
	}
	return answer, nil
}

// resumeSaga shows a retry how its saga stands, unless the first request is still waiting for it.
func (s *Server) resumeSaga(ctx context.Context, c *call, operation id.ID) (reply, error) {
	sagaID, _ := operation.Parent()
	found, err := s.Sagas.Get(ctx, c.merchant.Number, sagaID)
	if err != nil {
		return reply{}, err
	}
	if found.Ended() || !orchestrator.Resting(found) && found.Sequence == 0 && time.Since(sagaID.Time()) < answerWithin {
		return reply{}, store.ErrClaimLost
	}
	return reply{Response: renderOpenSaga(found)}, nil
}

func (s *Server) getSaga(ctx context.Context, c *call, in *PathID) (saga.View, error) {
	sagaID, err := parseID(id.Saga, in.ID)
	if err != nil {
		return saga.View{}, err
	}
	found, err := s.Sagas.Get(ctx, c.merchant.Number, sagaID)
	switch {
	case err != nil:
		return saga.View{}, err
	case c.apiKey.ReadOnly:
		return found.WithoutSecrets(), nil
	}
	return found.View(), nil
}

func (s *Server) listSagas(ctx context.Context, c *call, in *Paging) (list[saga.View], error) {
	window, err := in.window(id.Saga)
	if err != nil {
		return list[saga.View]{}, err
	}
	summaries, err := s.Sagas.List(ctx, c.merchant.Number, window)
	return page(summaries, in.Limit, asIs), err
}

func (s *Server) getSagaSecret(ctx context.Context, c *call, _ *struct{}) (SagaSecret, error) {
	if c.apiKey.ReadOnly {
		return SagaSecret{}, problem.New(http.StatusForbidden, "forbidden", "This API key is read-only.")
	}
	secret, err := s.Sagas.Secret(ctx, c.merchant, c.actor())
	return SagaSecret{secret}, err
}

// SagaRenderer is the orchestrator's way to the API's responses.
type SagaRenderer struct{}

// Ended answers the request that made the saga, or one that canceled it.
func (r SagaRenderer) Ended(s *saga.Saga, canceler bool) idempotency.Response {
	switch {
	case !canceler:
		return render(http.StatusCreated, s.View())
	case s.Status() == saga.Compensated:
		return render(http.StatusOK, s.View())
	}
	return r.Refused(&saga.Refusal{Code: "invalid_state", Detail: "The saga completed before it could be canceled."})
}

// Refused is a lasting 409.
func (SagaRenderer) Refused(refusal *saga.Refusal) idempotency.Response {
	return renderProblem(newProblem(http.StatusConflict, refusal.Code, refusal.Detail), false)
}

func renderOpenSaga(s *saga.Saga) idempotency.Response {
	return renderAccepted("/v1/sagas/"+id.Saga.Format(s.ID), s.View())
}
