// Package api is Semel's HTTP API. Its Go types are the one source of both validation and the OpenAPI document.
package api

import (
	"io"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/orchestrator"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/webhook"
)

// Services are what the routes call.
type Services struct {
	Store  *store.Store
	Engine *engine.Engine
	// Cache is nil without Redis.
	Cache idempotency.Cache
	// Egress calls the URLs that merchants name.
	Egress     *egress.Client
	Feed       *feed.Feed
	Webhooks   *webhook.Service
	Sagas      *orchestrator.Orchestrator
	Books      *books.Books
	Reconciler *reconcile.Reconciler
}

// Server serves /v1, the processors' webhooks and the OpenAPI document.
type Server struct {
	Services
	mux  *http.ServeMux
	huma huma.API
	keys *idempotency.Middleware
	// wrap is set while a route is being registered.
	wrap func(http.Handler) http.Handler

	inFlight  atomic.Int64
	refusedAt atomic.Int64 // Unix nanoseconds.
	loads     sync.Map     // Merchant number to *merchantLoad.
}

// New adds the API's routes to mux.
func New(mux *http.ServeMux, services Services) (*Server, error) {
	s := &Server{Services: services, mux: mux}
	var err error
	s.keys, err = idempotency.New(idempotency.Config{
		Store: services.Store.Keys, Cache: services.Cache, MaxBody: maxBody,
		Policy: keyPolicy, FoldCase: foldCase, Observe: s.observeKey,
	})
	if err != nil {
		return nil, err
	}
	s.routes()
	return s, nil
}

// Spec returns the OpenAPI document. It needs no database.
func Spec() ([]byte, error) {
	s := &Server{mux: http.NewServeMux()}
	s.routes()
	spec, err := s.huma.OpenAPI().MarshalJSON()
	if err != nil {
		return nil, err
	}
	indented := jsontext.Value(spec)
	return indented, indented.Indent(jsontext.WithIndent("  "))
}

func (s *Server) routes() {
	s.huma = humago.New(wrappingMux{s}, humaConfig())
	s.paymentRoutes()
	s.eventRoutes()
	s.auditRoutes()
	s.sagaRoutes()
	s.bookRoutes()
	allowNullObjects(s.huma.OpenAPI().Components.Schemas)
	s.mux.HandleFunc("POST /webhooks/{processor}", s.receiveWebhook)
	s.mux.HandleFunc("/v1/", s.noRoute)
}

// wrappingMux puts net/http middleware around the handler that huma makes for a route.
type wrappingMux struct{ *Server }

func (m wrappingMux) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	if m.wrap == nil {
		m.mux.HandleFunc(pattern, handler)
		return
	}
	m.mux.Handle(pattern, m.wrap(http.HandlerFunc(handler)))
}

func (m wrappingMux) ServeHTTP(w http.ResponseWriter, r *http.Request) { m.mux.ServeHTTP(w, r) }

func (s *Server) noRoute(w http.ResponseWriter, r *http.Request) {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "/v1/" {
			w.Header().Add("Allow", method)
		}
	}
	if w.Header().Get("Allow") != "" {
		problem.Write(w, problem.New(http.StatusMethodNotAllowed, "method_not_allowed", "This route does not take that method."))
		return
	}
	problem.Write(w, problem.New(http.StatusNotFound, "not_found", "There is no such route; /openapi.json lists them."))
}

func init() {
	huma.ValidateStrictCasing = true
	huma.DefaultArrayNullable = false
	huma.NewError = validationError
}

// schemaNames gives types from other packages their public names.
var schemaNames = map[reflect.Type]string{
	reflect.TypeFor[payment.View]():       "Payment",
	reflect.TypeFor[payment.RefundView](): "Refund",
	reflect.TypeFor[payment.Action]():     "NextAction",
	reflect.TypeFor[apiProblem]():         "Problem",
}

// anyJSON is the schema of raw JSON.
type anyJSON struct{}

func (anyJSON) Schema(huma.Registry) *huma.Schema { return &huma.Schema{} }

func humaConfig() huma.Config {
	schemas := huma.NewMapRegistry("#/components/schemas/", schemaName)
	schemas.RegisterTypeAlias(reflect.TypeFor[jsontext.Value](), reflect.TypeFor[anyJSON]())
	format := huma.Format{
		Marshal:   func(w io.Writer, v any) error { return json.MarshalWrite(w, v, jsonOptions) },
		Unmarshal: decodeBody,
	}
	return huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI: "3.1.0",
			Info: &huma.Info{
				Title: "Semel", Version: "1", License: &huma.License{Name: "Apache-2.0", Identifier: "Apache-2.0"},
				Description: "A payment request may arrive any number of times; Semel leaves exactly one charge behind.",
			},
			Components: &huma.Components{
				Schemas:         schemas,
				SecuritySchemes: map[string]*huma.SecurityScheme{"apiKey": {Type: "http", Scheme: "bearer"}},
			},
			Security: []map[string][]string{{"apiKey": {}}},
		},
		OpenAPIPath:                  "/openapi",
		Formats:                      map[string]huma.Format{jsonType: format, "json": format},
		DefaultFormat:                jsonType,
		RejectUnknownQueryParameters: true,
	}
}

func schemaName(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if name, named := schemaNames[t]; named {
		return name
	}
	if t.Implements(reflect.TypeFor[lister]()) {
		return schemaName(t.Field(0).Type.Elem(), hint) + "List"
	}
	return huma.DefaultSchemaNamer(t, hint)
}
