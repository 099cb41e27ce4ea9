package api

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/store"
)

// route describes an endpoint.
type route struct {
	id, method, path     string
	tag, summary, detail string
	// returns maps the statuses that are particular to the route to their bodies' types; nil is a problem.
	returns map[int]reflect.Type

	// The rest is for POST.

	// action names the route in the audit log. Its first word is the prefix of its subject's id.
	action string
	// fold lists the JSON pointers at which letter case makes no difference.
	fold []string
	// resume answers a retry whose operation is still open, or fails with store.ErrClaimLost to have it wait.
	resume func(ctx context.Context, c *call, operation id.ID) (reply, error)
	// prepare runs after authentication and before the idempotency middleware.
	prepare func(http.Handler) http.Handler
}

// reply is a rendered response.
type reply struct {
	idempotency.Response
	// operation is what a POST's committed claim names, and stored says that the response is that claim's answer.
	operation id.ID
	stored    bool
}

// output hands huma a response that is already rendered.
type output struct{ Body func(huma.Context) }

// handle registers a route. Path, query and body are validated into In before handler runs. For a POST, a handler
// that returns no error must have committed the call's claim.
func handle[In any](s *Server, r route, handler func(context.Context, *call, *In) (reply, error)) {
	s.wrap = func(next http.Handler) http.Handler {
		if _, isJSON := any(new(In)).(jsonInput); isJSON {
			next = handleJSON(s.bodyRules(r.path), handler)
		}
		if r.method == http.MethodPost && s.keys != nil {
			next = s.keys.Deferred(s.resumable(&r, next))
		}
		if r.prepare != nil {
			next = r.prepare(next)
		}
		return s.admit(&r, next)
	}
	defer func() { s.wrap = nil }()
	huma.Register(s.huma, s.operation(&r), func(ctx context.Context, in *In) (*output, error) {
		c := callFrom(ctx)
		c.claim = idempotency.ClaimFrom(ctx)
		response := c.conclude(handler(ctx, c, in))
		return &output{func(h huma.Context) { response.Send(h.BodyWriter().(http.ResponseWriter)) }}, nil
	})
	// huma describes the handler's result, which says nothing here, and its own errors, which are ours.
	responses := s.huma.OpenAPI().Paths[r.path]
	for _, op := range []*huma.Operation{responses.Get, responses.Post, responses.Delete} {
		if op != nil && op.OperationID == r.id {
			op.Responses = s.responses(&r)
		}
	}
}

// handleJSON serves a POST whose In is a jsonInput.
func handleJSON[In any](rules *bodyRules, handler func(context.Context, *call, *In) (reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		ctx, in := request.Context(), new(In)
		c := callFrom(ctx)
		c.claim = idempotency.ClaimFrom(ctx)
		if err := rules.read(request, c.claim.Body, any(in).(jsonInput)); err != nil {
			c.failure(err).Send(w)
			return
		}
		c.conclude(handler(ctx, c, in)).Send(w)
	}
}

// get registers a GET route that answers 200 with an Out.
func get[In, Out any](s *Server, r route, handler func(context.Context, *call, *In) (Out, error)) {
	r.method = http.MethodGet
	if r.returns == nil {
		r.returns = map[int]reflect.Type{}
	}
	r.returns[http.StatusOK] = reflect.TypeFor[Out]()
	handle(s, r, func(ctx context.Context, c *call, in *In) (reply, error) {
		out, err := handler(ctx, c, in)
		if err != nil {
			return reply{}, err
		}
		return reply{Response: render(http.StatusOK, out)}, nil
	})
}

// commitAnswer commits a change that answers its request at once, with the claim and the stored response.
func (s *Server) commitAnswer(c *call, change *store.Change, subject id.ID, response idempotency.Response) (reply, error) {
	change.Merchant = c.merchant.Number
	change.Claim = &store.Claim{Key: c.claim, OperationID: subject, Response: &response}
	change.Audits = append(change.Audits, store.Audit{Actor: c.actor(), Action: c.route.action, Subject: subject})
	return reply{Response: response, operation: subject, stored: true}, s.Store.Commit(change)
}

// resumable sends a retry whose operation is open to the route's resume, past decoding and validation.
func (s *Server) resumable(r *route, first http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		ctx := request.Context()
		claim := idempotency.ClaimFrom(ctx)
		switch {
		case !claim.Resumed:
			first.ServeHTTP(w, request)
		case r.resume == nil:
			claim.Yield()
		default:
			c := callFrom(ctx)
			c.claim = claim
			answer, err := r.resume(ctx, c, claim.Operation)
			if err == nil {
				// What was read may be visible though no standby has it. A later commit vouches for it.
				subject, _ := id.ID(claim.Operation).Parent()
				audit := store.Audit{Actor: c.actor(), Action: r.action, Subject: subject, Detail: "resumed: " + strconv.Itoa(answer.Status)}
				err = s.Store.Commit(&store.Change{Merchant: c.merchant.Number, Audits: []store.Audit{audit}})
			}
			c.conclude(answer, err).Send(w)
		}
	})
}

// conclude tells the middleware what the handler did with its claim, and returns the response.
func (c *call) conclude(answer reply, err error) idempotency.Response {
	switch {
	case errors.Is(err, store.ErrClaimLost):
		c.claim.Yield()
		return idempotency.Response{Status: http.StatusConflict}
	case err != nil:
		return c.failure(err)
	case c.claim != nil && !c.claim.Resumed:
		c.claim.Committed(answer.operation)
		if answer.stored {
			c.claim.Stored()
		}
	}
	return answer.Response
}

func (s *Server) operation(r *route) huma.Operation {
	op := huma.Operation{
		OperationID: r.id, Method: r.method, Path: r.path, Tags: []string{r.tag}, Summary: r.summary, Description: r.detail,
	}
	if r.method == http.MethodPost {
		op.Parameters = []*huma.Param{{
			Name: idempotency.HeaderKey, In: "header", Required: true,
			Description: "One UUID v4 for each intent, the same on every retry. Quoted or bare.",
			Schema:      &huma.Schema{Type: huma.TypeString, MinLength: new(1), MaxLength: new(255)},
		}}
	}
	return op
}

var statusMeanings = map[int]string{
	http.StatusAccepted:              "Accepted and not decided yet. Retry with the same key for the final answer.",
	http.StatusBadRequest:            "`invalid_request` or `idempotency_key_missing`.",
	http.StatusPaymentRequired:       "`payment_declined` or `refund_declined`.",
	http.StatusForbidden:             "The API key is read-only.",
	http.StatusConflict:              "With `Retry-After`, busy: retry with the same key. Without, a lasting refusal.",
	http.StatusUnprocessableEntity:   "`idempotency_key_reused`: the key belongs to another request.",
	http.StatusTooManyRequests:       "Over the merchant's rate limit. Retry with the same key.",
	http.StatusServiceUnavailable:    "The request may or may not have been accepted. Retry with the same key.",
	http.StatusRequestEntityTooLarge: "The body is over the limit.",
}

func (s *Server) responses(r *route) map[string]*huma.Response {
	statuses := []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusNotFound, http.StatusTooManyRequests, http.StatusServiceUnavailable}
	if r.method != http.MethodGet {
		statuses = append(statuses, http.StatusForbidden, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity)
	}
	for status := range r.returns {
		statuses = append(statuses, status)
	}
	responses := map[string]*huma.Response{}
	for _, status := range statuses {
		media, body := jsonType, r.returns[status]
		if body == nil {
			media, body = problem.ContentType, reflect.TypeFor[apiProblem]()
		}
		description := statusMeanings[status]
		if description == "" {
			description = http.StatusText(status)
		}
		responses[strconv.Itoa(status)] = &huma.Response{Description: description, Content: map[string]*huma.MediaType{
			media: {Schema: s.huma.OpenAPI().Components.Schemas.Schema(body, true, "")},
		}}
	}
	return responses
}
