// Package console is the operators' web interface: pages drawn by the server, with no script and no outside asset.
package console

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/api"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/insight"
	"github.com/semel/semel/internal/operators"
	"github.com/semel/semel/internal/store"
)

const (
	root = "/console/"
	// readWithin keeps a page from holding a connection that payments need.
	readWithin = 10 * time.Second
	pageSize   = 50

	contentPolicy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

//go:embed static pages
var files embed.FS

// Console serves /console/.
type Console struct {
	api.Services
	insight   *insight.Insight
	operators *operators.Registry
	mux       *http.ServeMux
	keys      *idempotency.Middleware
	uploads   chan struct{}
	secure    bool
}

// Mount adds the console to mux, and leads / to it.
func Mount(mux *http.ServeMux, services api.Services, publicURL string) error {
	public, err := url.Parse(publicURL)
	if err != nil {
		return err
	}
	c := &Console{
		Services: services, insight: insight.New(services), operators: operators.New(services.Store),
		mux: http.NewServeMux(), uploads: make(chan struct{}, mostUploads), secure: public.Scheme == "https",
	}
	c.keys, err = idempotency.New(idempotency.Config{
		Store: services.Store.Keys, Scope: func(*http.Request) (string, error) { return "console", nil },
		Retention: operators.SessionLife, Wait: time.Minute, Timeout: importWithin,
	})
	if err != nil {
		return err
	}
	origins := http.NewCrossOriginProtection()
	// A proxy may have changed the Host header.
	if err := origins.AddTrustedOrigin(public.Scheme + "://" + public.Host); err != nil {
		return errors.New("--public-url should look like https://pay.example.com")
	}
	c.routes()
	mux.Handle("GET /{$}", http.RedirectHandler(root, http.StatusFound))
	mux.Handle(root, withHeaders(origins.Handler(http.StripPrefix("/console", c.mux))))
	return nil
}

// LinkURL is where a sign-in link leads.
func LinkURL(publicURL string, link operators.Link) string {
	return strings.TrimSuffix(publicURL, "/") + root + "welcome?link=" + link.Token
}

func (c *Console) routes() {
	c.mux.HandleFunc("GET /static/{name}", serveStatic)
	c.signInRoutes()
	c.overviewRoutes()
	c.paymentRoutes()
	c.sagaRoutes()
	c.bookRoutes()
	c.webhookRoutes()
	page(c, "/", "error", func(*visit) (string, error) { return "", store.ErrNotFound })
}

func withHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// visit is one request. Its exported fields are for the templates.
type visit struct {
	// Operator is zero before sign-in.
	Operator operators.Operator
	Title    string
	// Merchant is set on the pages that concern one.
	Merchant *store.Merchant
	Notice   notice
	// Here is the page's path, and Once makes its forms differ from those of the same page loaded again.
	Here, Once string
	Query      url.Values

	ctx     context.Context
	w       http.ResponseWriter
	r       *http.Request
	session string
}

func newVisit(w http.ResponseWriter, r *http.Request) *visit {
	return &visit{Here: "/console" + r.URL.EscapedPath(), Once: rand.Text(), Query: r.URL.Query(), ctx: r.Context(), w: w, r: r}
}

// CanAct reports whether the visitor may change anything.
func (v *visit) CanAct() bool { return v.Operator.Role == operators.Acting }

func (v *visit) actor() store.Actor { return store.Operator(v.Operator.Name) }

func (v *visit) redirect(to string) { http.Redirect(v.w, v.r, to, http.StatusSeeOther) }

// pathID reads the id in the path. One that is malformed names nothing.
func (v *visit) pathID(prefix id.Prefix) id.ID {
	parsed, _ := prefix.Parse(v.r.PathValue("id"))
	return parsed
}

// window is the part of a list that the query asks for, with one row more to show that it goes on.
func (v *visit) window(prefix id.Prefix) store.Window {
	after, _ := prefix.Parse(v.Query.Get("after"))
	return store.Window{After: after, Limit: pageSize + 1}
}

// listing is one page of a list.
type listing[Row any] struct {
	Rows []Row
	// Older is the id to go on after, if there is more.
	Older string
}

func paged[Row any](rows []Row, idOf func(Row) string) listing[Row] {
	if len(rows) <= pageSize {
		return listing[Row]{Rows: rows}
	}
	return listing[Row]{rows[:pageSize], idOf(rows[pageSize-1])}
}

// page serves a template to whoever is signed in.
func page[Data any](c *Console, pattern, name string, load func(*visit) (Data, error)) {
	c.mux.Handle("GET "+pattern, c.signedIn(func(v *visit) {
		var cancel context.CancelFunc
		v.ctx, cancel = context.WithTimeout(v.ctx, readWithin)
		defer cancel()
		v.readNotice()
		data, err := load(v)
		if to, moved := errors.AsType[elsewhere](err); moved {
			v.redirect(string(to))
		} else if err != nil {
			v.fail(err)
		} else {
			render(v, http.StatusOK, name, data)
		}
	}))
}

// elsewhere is what a page returns to send the visitor to another.
type elsewhere string

func (e elsewhere) Error() string { return string(e) }

// mistake is a request that cannot be granted as it stands, in words for the visitor.
type mistake string

func (m mistake) Error() string { return string(m) }

func (v *visit) fail(err error) {
	switch {
	case errors.Is(err, store.ErrNotFound):
		v.refuse(http.StatusNotFound, "There is nothing at this address.")
	case errors.As(err, new(mistake)):
		v.refuse(http.StatusBadRequest, err.Error())
	case errors.Is(err, store.ErrUnavailable), v.ctx.Err() != nil:
		v.refuse(http.StatusServiceUnavailable, "The database is unreachable or busy. Try again in a moment.")
	default:
		slog.Error("a console page failed", "route", v.r.Pattern, "error", err)
		v.refuse(http.StatusInternalServerError, "This page could not be made. The node's log says why.")
	}
}

func (v *visit) refuse(status int, why string) {
	v.Title = http.StatusText(status)
	render(v, status, "error", why)
}
