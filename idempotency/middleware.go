// Package idempotency makes HTTP requests safe to retry. A request that carries an Idempotency-Key runs at most
// once, and each retry gets the first answer.
//
// A [Middleware] has three modes, which differ in when the key is claimed:
//
//   - [Middleware.Leased] commits the claim before the handler runs. It suits any handler.
//   - [Middleware.Transactional] claims in the transaction that the handler writes in.
//   - [Middleware.Deferred] leaves the claim to the handler's own commit.
//
// This package imports no database driver. The stores are in pgstore and dynamostore, and a cache in rediscache.
package idempotency

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"
)

// The headers of the protocol.
const (
	HeaderKey      = "Idempotency-Key"
	HeaderReplayed = "Idempotent-Replayed"
)

const (
	defaultRetention   = 24 * time.Hour
	defaultMaxBody     = 10 << 20
	defaultMaxResponse = 4 << 20
	defaultWait        = time.Second
	defaultLease       = 30 * time.Second // Rides out a database failover, at three renewals to a lease.
	defaultTimeout     = 5 * time.Minute

	storeTimeout    = 5 * time.Second
	lateWritesLimit = 1024
)

// Policy is how one caller's keys are treated.
type Policy struct {
	// Scope names the caller. Answers are shared only within a scope, which must not be empty.
	Scope string
	// Retention is how long an answer is kept. Zero means Config.Retention.
	Retention time.Duration
	// MismatchStatus answers a key that is reused for another request. Zero means 422.
	MismatchStatus int
}

// Config sets up a Middleware. Store is required, and so is exactly one of Scope and Policy.
type Config struct {
	Store Store
	// Cache, if set, saves the Store work. Losing it changes no answer.
	Cache Cache

	// Scope names the authenticated caller. An error or an empty name refuses the request with 401.
	// A replay never reaches the handler, so authenticate before the middleware or here.
	Scope func(*http.Request) (string, error)
	// Policy is Scope for callers whose settings differ.
	Policy func(*http.Request) (Policy, error)

	// Methods are guarded, and others pass through. The default is POST and PATCH.
	Methods []string
	// KeyOptional lets a request without a key pass through, where the default is 400.
	KeyOptional bool
	// FoldCase lists JSON pointers, such as "/currency", at which the ASCII case of a string makes no difference.
	// A step of "*" stands for every element of an array.
	FoldCase func(*http.Request) []string

	// Retention is how long an answer is kept. The default is 24 hours.
	Retention time.Duration
	// MaxBody is the largest request body in bytes; a larger one gets 413. The default is 10 MiB.
	MaxBody int64
	// MaxResponse is the largest response body that is kept for replay. The default is 4 MiB.
	MaxResponse int
	// Wait is how long a duplicate waits for the first request before it gets 409. The default is one second.
	Wait time.Duration
	// Lease is how long a leased key still counts as running after its owner has died. The default is 30 seconds.
	Lease time.Duration
	// Timeout ends the context of a leased or transactional handler, which a client's disconnect does not.
	// The default is 5 minutes.
	Timeout time.Duration

	// Observe is called once for each guarded request, after its reply.
	Observe func(*http.Request, Observation)
	// Logger gets panics, store failures and keys left unresolved. The default is slog.Default().
	Logger *slog.Logger
}

// Middleware guards handlers. One serves any number of routes, in any mix of modes.
type Middleware struct {
	config     Config
	flights    flights
	recent     *recentIDs
	lateWrites chan struct{} // A slot for each write that is being retried after its request has ended.
}

// New checks config and fills in its defaults.
func New(config Config) (*Middleware, error) {
	switch {
	case config.Store == nil:
		return nil, errors.New("idempotency: Config.Store is required")
	case (config.Scope == nil) == (config.Policy == nil):
		return nil, errors.New("idempotency: set exactly one of Config.Scope and Config.Policy, so that callers never share answers")
	case min(config.Retention, config.Wait, config.Lease, config.Timeout) < 0, config.MaxBody < 0, config.MaxResponse < 0:
		return nil, errors.New("idempotency: Config has a negative duration or size")
	case config.Lease != 0 && config.Lease < time.Millisecond:
		return nil, fmt.Errorf("idempotency: a Config.Lease of %s is too short to renew", config.Lease)
	}
	if config.Policy == nil {
		config.Policy = func(r *http.Request) (Policy, error) {
			scope, err := config.Scope(r)
			return Policy{Scope: scope}, err
		}
	}
	if len(config.Methods) == 0 {
		config.Methods = []string{http.MethodPost, http.MethodPatch}
	}
	config.Retention = cmp.Or(config.Retention, defaultRetention)
	config.MaxBody = cmp.Or(config.MaxBody, defaultMaxBody)
	config.MaxResponse = cmp.Or(config.MaxResponse, defaultMaxResponse)
	config.Wait = cmp.Or(config.Wait, defaultWait)
	config.Lease = cmp.Or(config.Lease, defaultLease)
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &Middleware{config: config, recent: new(recentIDs), lateWrites: make(chan struct{}, lateWritesLimit)}, nil
}

// ScopeByHeader tells callers apart by a hash of the named headers, all of which a request must have. They must be
// secrets, or be set by something that has checked one, and must stay the same over a request's retries.
func ScopeByHeader(names ...string) func(*http.Request) (string, error) {
	return func(r *http.Request) (string, error) {
		if len(names) == 0 {
			return "", errors.New("ScopeByHeader was given no header")
		}
		values := make([]string, len(names))
		for i, name := range names {
			if values[i] = strings.Join(r.Header.Values(name), "\n"); values[i] == "" {
				return "", unidentified("A request with an Idempotency-Key needs the " + name + " header, which tells callers apart.")
			}
		}
		return digestOf(values...).String(), nil
	}
}

// ScopeByCookie is ScopeByHeader for a session cookie.
func ScopeByCookie(name string) func(*http.Request) (string, error) {
	return func(r *http.Request) (string, error) {
		// Servers disagree about which of two cookies with one name counts.
		cookies := r.CookiesNamed(name)
		if len(cookies) != 1 || cookies[0].Value == "" {
			return "", unidentified("A request with an Idempotency-Key needs one " + name + " cookie, which tells callers apart.")
		}
		return digestOf("cookie", cookies[0].Value).String(), nil
	}
}

// mode makes one attempt at a request. open is the store's unanswered record of this same request, if one was seen.
// It reports whether the request has had its reply; if not, the store is read again after a pause.
type mode func(x *exchange, open *Record) (replied bool)

func (m *Middleware) guard(next http.Handler, attempt mode) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		keyless := m.config.KeyOptional && len(r.Header[HeaderKey]) == 0
		if keyless || !slices.Contains(m.config.Methods, r.Method) {
			next.ServeHTTP(w, r)
			return
		}
		x := &exchange{Middleware: m, w: w, r: r, next: next, began: time.Now()}
		defer x.report()
		if x.admit() {
			x.serve(attempt)
		}
		if x.aborted {
			panic(http.ErrAbortHandler)
		}
	})
}
