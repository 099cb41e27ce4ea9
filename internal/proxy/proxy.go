// Package proxy puts the idempotency middleware's leased mode in front of any HTTP API.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/problem"
)

// The headers between the proxy and its upstream. A client can neither set nor see them.
const (
	// HeaderDownstreamKey is a key for the upstream's own calls, the same on each attempt and unique across callers.
	HeaderDownstreamKey = "Idempotency-Downstream-Key"
	// HeaderResumed is "true" when an earlier attempt may have had effects.
	HeaderResumed = "Idempotency-Resumed"
	// HeaderOutcome lets a reply overrule what its status implies: final, none, unknown or resumable.
	HeaderOutcome = "Idempotency-Outcome"
)

// The codes of the problems that the proxy adds to the middleware's.
const (
	CodeUpstreamUnreachable = "upstream_unreachable"
	CodeUpstreamFailed      = "upstream_failed"
)

const (
	dialTimeout = 10 * time.Second
	// A request that meets a connection as the upstream closes it has an unknown outcome. Servers keep idle
	// connections for 2 s or more, so the proxy closes them first.
	idleTimeout     = time.Second
	idleConnections = 512
	copyBufferSize  = 32 << 10
)

type proxy struct {
	upstream *url.URL
	host     string
}

// New returns the proxy's handler. The cache may be nil.
func New(config Config, store idempotency.Store, cache idempotency.Cache) (http.Handler, error) {
	upstream, err := config.check()
	if err != nil {
		return nil, err
	}
	scopeOf := config.scope()
	middleware, err := idempotency.New(idempotency.Config{
		Store: store, Cache: cache, KeyOptional: !config.RequireKey, Retention: config.KeyTTL, Observe: observe,
		Lease: config.Lease, Timeout: config.UpstreamTimeout, MaxBody: config.MaxBody, MaxResponse: config.MaxResponse,
		Policy: func(r *http.Request) (idempotency.Policy, error) {
			scope, err := scopeOf(r)
			return idempotency.Policy{Scope: scope, MismatchStatus: config.MismatchStatus}, err
		},
	})
	if err != nil {
		return nil, err
	}
	p := proxy{upstream: upstream, host: config.UpstreamHost}
	forward := &httputil.ReverseProxy{
		Rewrite: p.rewrite, ModifyResponse: takeOutcome, ErrorHandler: fail, BufferPool: new(buffers),
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
		// With a dialer of its own the transport speaks only HTTP/1.1, and it takes no proxy from the environment.
		Transport: &http.Transport{
			DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, TLSHandshakeTimeout: dialTimeout,
			MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: idleTimeout, DisableCompression: true,
		},
	}
	mode := middleware.Leased
	if config.Resume {
		mode = middleware.Resumable
	}
	guarded := mode(forward)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil // Keeps net/http from guessing one where the upstream gave none.
		guarded.ServeHTTP(w, r)
	}), nil
}

// connectedKey finds, in an outgoing request's context, whether it ever had a connection to be sent on.
type connectedKey struct{}

func (p proxy) rewrite(r *httputil.ProxyRequest) {
	r.SetURL(p.upstream)
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	if r.Out.Host = p.host; p.host == "" && p.upstream.Scheme == "http" {
		r.Out.Host = r.In.Host
	}
	header := r.Out.Header
	copyHeaders(header, r.In.Header, "X-Forwarded-For")
	r.SetXForwarded()
	copyHeaders(header, r.In.Header, "Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto")

	// The transport resends a request that has one of these headers when a reused connection fails. It looks only
	// for this spelling, and the upstream takes any.
	for _, name := range []string{idempotency.HeaderKey, "X-Idempotency-Key"} {
		if values, has := header[name]; has {
			header[strings.ToLower(name)] = values
			delete(header, name)
		}
	}
	header.Del(HeaderDownstreamKey)
	header.Del(HeaderResumed)
	if claim := idempotency.ClaimFrom(r.In.Context()); claim != nil {
		header.Set(HeaderDownstreamKey, claim.DownstreamKey(""))
		if claim.Resumed {
			header.Set(HeaderResumed, "true")
		}
		header.Del("Accept-Encoding") // The stored answer must suit a retry that accepts less.
		header.Del("Expect")
		r.Out.ContentLength, r.Out.TransferEncoding = int64(len(claim.Body)), nil
		if len(claim.Body) == 0 {
			r.Out.Body = nil
		}
	}
	connected := new(atomic.Bool)
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	r.Out = r.Out.WithContext(httptrace.WithClientTrace(context.WithValue(r.Out.Context(), connectedKey{}, connected), trace))
}

func copyHeaders(to, from http.Header, names ...string) {
	for _, name := range names {
		if values, has := from[name]; has {
			to[name] = values
		}
	}
}

func takeOutcome(response *http.Response) error {
	ctx := response.Request.Context()
	claim, outcome := idempotency.ClaimFrom(ctx), strings.ToLower(response.Header.Get(HeaderOutcome))
	response.Header.Del(HeaderOutcome)
	switch outcome {
	case "":
	case "final":
		claim.Final()
	case "none":
		claim.NothingHappened()
	case "resumable":
		claim.OutcomeUnknown()
		_ = claim.SafeToResume(ctx) // The write that ends the lease says it again.
	default:
		claim.OutcomeUnknown()
	}
	return nil
}

// fail answers a request that got no reply from the upstream.
func fail(w http.ResponseWriter, r *http.Request, err error) {
	ctx := r.Context()
	claim := idempotency.ClaimFrom(ctx)
	if claim != nil || ctx.Err() == nil { // Otherwise the client left.
		slog.WarnContext(ctx, "the upstream gave no reply", "method", r.Method, "error", err)
	}
	if connected, _ := ctx.Value(connectedKey{}).(*atomic.Bool); connected == nil || !connected.Load() {
		claim.NothingHappened()
		w.Header().Set("Retry-After", "1")
		problem.Write(w, problem.New(http.StatusBadGateway, CodeUpstreamUnreachable,
			"The upstream could not be reached, so the request was not sent. It is safe to retry."))
		return
	}
	status, what := http.StatusBadGateway, "gave no readable reply"
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		status, what = http.StatusGatewayTimeout, "did not reply in time"
	}
	problem.Write(w, problem.New(status, CodeUpstreamFailed, fmt.Sprintf("The upstream %s, and may have acted on the request.", what)))
}

// buffers spares each reply an allocation of its own.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[copyBufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[copyBufferSize]byte)(buffer)) }
