package api

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"time"

	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/webhook"
)

// CreateWebhookEndpointRequest is the body of a new endpoint.
type CreateWebhookEndpointRequest struct {
	URL    string   `json:"url" minLength:"1" maxLength:"2048" example:"https://shop.example/semel"`
	Events []string `json:"events,omitzero" doc:"Types such as payment.captured or refund.*. The default is all."`
}

// UpdateWebhookEndpointRequest changes what it names.
type UpdateWebhookEndpointRequest struct {
	URL     string   `json:"url,omitzero" minLength:"1" maxLength:"2048"`
	Events  []string `json:"events,omitzero" doc:"Empty means all."`
	Enabled *bool    `json:"enabled,omitzero" doc:"An endpoint that is enabled again carries on from where it stopped."`
}

// RotateWebhookSecretRequest asks for a new secret.
type RotateWebhookSecretRequest struct {
	OverlapSeconds *int64 `json:"overlap_seconds,omitzero" minimum:"0" maximum:"604800" doc:"How long the old secret signs as well. The default is a day."`
}

// RedeliverRequest names one event, or a range.
type RedeliverRequest struct {
	Event string    `json:"event,omitzero" maxLength:"64"`
	From  time.Time `json:"from,omitzero"`
	To    time.Time `json:"to,omitzero" doc:"The default is now."`
}

func init() {
	schemaNames[reflect.TypeFor[webhook.Endpoint]()] = "WebhookEndpoint"
	schemaNames[reflect.TypeFor[webhook.Attempt]()] = "WebhookAttempt"
}

type endpointEdit = webhook.Edit[webhook.Endpoint]

func (s *Server) webhookRoutes() {
	const all, one, tag = "/v1/webhook_endpoints", "/v1/webhook_endpoints/{id}", "Webhooks"
	editRoute(s, route{id: "create-webhook-endpoint", method: http.MethodPost, path: all, action: "webhook.create",
		summary: "Have events from now on sent to a URL"}, http.StatusCreated,
		func(ctx context.Context, c *call, in *onlyBody[CreateWebhookEndpointRequest]) (endpointEdit, error) {
			return s.Webhooks.Create(ctx, c.merchant, in.Body.URL, in.Body.Events)
		})
	editRoute(s, route{id: "update-webhook-endpoint", method: http.MethodPost, path: one, action: "webhook.update",
		summary: "Change, disable or enable an endpoint"}, http.StatusOK,
		func(ctx context.Context, c *call, in *withBody[UpdateWebhookEndpointRequest]) (endpointEdit, error) {
			return s.Webhooks.Update(ctx, c.merchant, in.ID, webhook.Settings(in.body()))
		})
	editRoute(s, route{id: "rotate-webhook-secret", method: http.MethodPost, path: one + "/rotate_secret", action: "webhook.rotate_secret",
		summary: "Give an endpoint a new secret"}, http.StatusOK,
		func(ctx context.Context, c *call, in *withBody[RotateWebhookSecretRequest]) (endpointEdit, error) {
			overlap := 24 * time.Hour
			if seconds := in.body().OverlapSeconds; seconds != nil {
				overlap = time.Duration(*seconds) * time.Second
			}
			return s.Webhooks.Rotate(ctx, c.merchant.Number, in.ID, overlap)
		})
	editRoute(s, route{id: "redeliver-events", method: http.MethodPost, path: one + "/redeliveries", action: "webhook.redeliver",
		summary: "Send one event, or a range, again"}, http.StatusCreated,
		func(ctx context.Context, c *call, in *withBody[RedeliverRequest]) (webhook.Edit[webhook.Redelivery], error) {
			return s.Webhooks.Redeliver(ctx, c.merchant.Number, in.ID, webhook.Selection(in.body()))
		})
	editRoute(s, route{id: "delete-webhook-endpoint", method: http.MethodDelete, path: one, summary: "Delete an endpoint"}, http.StatusOK,
		func(ctx context.Context, c *call, in *PathID) (endpointEdit, error) {
			return s.Webhooks.Delete(ctx, c.merchant.Number, in.ID)
		})

	get(s, route{id: "list-webhook-endpoints", path: all, tag: tag, summary: "List endpoints, newest first"}, s.listEndpoints)
	get(s, route{id: "get-webhook-endpoint", path: one, tag: tag, summary: "Get an endpoint"},
		func(ctx context.Context, c *call, in *PathID) (webhook.Endpoint, error) {
			return s.Webhooks.Endpoint(ctx, c.merchant.Number, in.ID)
		})
	get(s, route{id: "list-webhook-attempts", path: one + "/attempts", tag: tag, summary: "Read an endpoint's log of attempts, newest first"}, s.listAttempts)
}

// editRoute registers a route that commits a webhook.Edit, for a POST with its claim and answer.
func editRoute[In, Result any](s *Server, r route, status int, prepare func(context.Context, *call, *In) (webhook.Edit[Result], error)) {
	r.tag, r.returns = "Webhooks", map[int]reflect.Type{status: reflect.TypeFor[Result]()}
	handle(s, r, func(ctx context.Context, c *call, in *In) (answer reply, err error) {
		err = store.Retry(ctx, func() error {
			edit, err := prepare(ctx, c, in)
			if err != nil {
				return err
			}
			answer = reply{Response: render(status, edit.Result), operation: edit.Endpoint, stored: true}
			change := edit.Change(c.actor())
			if c.claim != nil {
				change.Claim = &store.Claim{Key: c.claim, OperationID: edit.Endpoint, Response: &answer.Response}
			}
			return s.Store.Commit(change)
		})
		return answer, webhookError(err)
	})
}

func webhookError(err error) error {
	if refused := (*webhook.InvalidError)(nil); errors.As(err, &refused) {
		return invalid(refused.Field, refused.Reason)
	}
	return err
}

func (s *Server) listEndpoints(ctx context.Context, c *call, in *Paging) (list[webhook.Endpoint], error) {
	window, err := in.window(webhook.Prefix)
	if err != nil {
		return list[webhook.Endpoint]{}, err
	}
	endpoints, err := s.Webhooks.Endpoints(ctx, c.merchant.Number, window)
	return page(endpoints, in.Limit, asIs), err
}

func (s *Server) listAttempts(ctx context.Context, c *call, in *struct {
	PathID
	Paging
	Event string `query:"event" maxLength:"64" doc:"Only attempts for the event with this id."`
},
) (list[webhook.Attempt], error) {
	window, err := in.window(webhook.AttemptPrefix)
	if err != nil {
		return list[webhook.Attempt]{}, err
	}
	attempts, err := s.Webhooks.Attempts(ctx, c.merchant.Number, webhook.AttemptFilter{Window: window, Endpoint: in.ID, Event: in.Event})
	return page(attempts, in.Limit, asIs), webhookError(err)
}
