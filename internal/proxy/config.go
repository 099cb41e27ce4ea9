package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/semel/semel/idempotency"
)

// Config is how the proxy treats requests. Its tags are the command line's.
type Config struct {
	Upstream      string `required:"" placeholder:"URL" help:"The API to forward to, such as http://127.0.0.1:3000."`
	UpstreamHost  string `placeholder:"HOST" help:"The Host header to send (default: the client's for http, the upstream's for https)."`
	Listen        string `default:"127.0.0.1:8080" help:"Address to serve on."`
	MetricsListen string `placeholder:"ADDR" help:"Address for /metrics, /healthz and /readyz (default: none)."`
	RedisURL      string `group:"Store" placeholder:"URL" help:"Redis to keep answers in, in front of the store."`

	ScopeHeader     []string      `group:"Keys" default:"Authorization" help:"The headers that tell callers apart."`
	ScopeCookie     string        `group:"Keys" placeholder:"NAME" help:"Tell callers apart by this cookie instead."`
	SingleCaller    bool          `group:"Keys" help:"All requests come from one trusted caller, so any may get another's answer."`
	RequireKey      bool          `group:"Keys" help:"Refuse a POST or PATCH without a key, instead of passing it through."`
	KeyTTL          time.Duration `group:"Keys" default:"24h" help:"How long an answer is kept."`
	MismatchStatus  int           `group:"Keys" default:"422" enum:"422,409" help:"The status for a key that is reused for another request."`
	Resume          bool          `group:"Keys" help:"After an unknown outcome, forward a retry instead of refusing it. Only for an upstream that is safe to call twice."`
	Lease           time.Duration `group:"Limits" default:"30s" help:"How long a key counts as running after its proxy has died."`
	UpstreamTimeout time.Duration `group:"Limits" default:"5m" help:"How long the upstream has for a request with a key."`
	MaxBody         int64         `group:"Limits" default:"10485760" help:"The largest body of a request with a key, in bytes."`
	MaxResponse     int           `group:"Limits" default:"4194304" help:"The largest response body that is kept, in bytes."`
}

// check returns the upstream's URL if the settings make sense. Its errors never quote a password.
func (c Config) check() (*url.URL, error) {
	upstream, err := url.Parse(c.Upstream)
	switch {
	case err != nil || (upstream.Scheme != "http" && upstream.Scheme != "https") || upstream.Hostname() == "":
		return nil, errors.New("--upstream must be a URL such as http://127.0.0.1:3000")
	case upstream.User != nil || upstream.RawQuery != "":
		return nil, errors.New("--upstream must have no user, password or query; each request brings its own")
	case strings.Replace(upstream.Host, "localhost:", "127.0.0.1:", 1) == c.Listen:
		return nil, fmt.Errorf("--upstream is the proxy's own address; give --listen another than %s", c.Listen)
	case min(c.KeyTTL, c.Lease, c.UpstreamTimeout) <= 0 || c.MaxBody <= 0 || c.MaxResponse <= 0:
		return nil, errors.New("--key-ttl, --lease, --upstream-timeout, --max-body and --max-response must be above zero")
	case c.SingleCaller && c.ScopeCookie != "":
		return nil, errors.New("--single-caller and --scope-cookie cannot be used together")
	}
	return upstream, nil
}

func (c Config) scope() func(*http.Request) (string, error) {
	switch {
	case c.SingleCaller:
		return func(*http.Request) (string, error) { return "single caller", nil }
	case c.ScopeCookie != "":
		return idempotency.ScopeByCookie(c.ScopeCookie)
	}
	return idempotency.ScopeByHeader(c.ScopeHeader...)
}
