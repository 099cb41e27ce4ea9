// Package wire is how every adapter reaches its processor: one request at most per call, within the account's
// limits, with "never sent" kept apart from "unknown".
package wire

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"go.opentelemetry.io/otel/propagation"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
)

const (
	// replyBytesMax holds the largest page that an adapter asks for several times over.
	replyBytesMax  = 8 << 20
	defaultTimeout = 30 * time.Second
	// idleTimeout is below the minute after which load balancers tend to close a connection. Meeting a closing
	// one would make an outcome unknown.
	idleTimeout = 45 * time.Second
)

// Client calls one account at one processor.
type Client struct {
	base      string
	header    http.Header
	timeout   time.Duration
	ours      bool
	traits    processor.Traits
	transport *http.Transport
	manners   *manners
}

// New checks the account's address and options, and does no I/O.
func New(cfg processor.Config, profile Profile) (*Client, error) {
	base := strings.TrimRight(cmp.Or(cfg.BaseURL, profile.BaseURL), "/")
	if err := checkBaseURL(base, cfg.Live); err != nil {
		return nil, err
	}
	if strings.ContainsFunc(cfg.Secret, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the secret holds a space or a character outside ASCII")
	}
	if err := profile.apply(cfg.Options); err != nil {
		return nil, err
	}
	header := http.Header{"User-Agent": {"Semel"}, "Content-Type": {"application/json"}}
	for name, values := range profile.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	return &Client{
		base: base, header: header, timeout: cmp.Or(cfg.Timeout, defaultTimeout), ours: profile.Ours,
		traits: profile.Traits, manners: newManners(profile.Rate, profile.Concurrency),
		transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: profile.Concurrency,
			IdleConnTimeout:     idleTimeout,
			DisableCompression:  true,
		},
	}, nil
}

func checkBaseURL(base string, live bool) error {
	parsed, err := url.Parse(base)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.User != nil || strings.ContainsAny(base, "?#") {
		return errors.New("the base URL must be http:// or https://, a host and perhaps a path")
	}
	if host := parsed.Hostname(); live && parsed.Scheme == "http" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return errors.New("a live account's base URL must be https://, or else on this machine")
	}
	return nil
}

// Traits are the profile's, as the account's options have changed them.
func (c *Client) Traits() processor.Traits { return c.traits }

// BaseURL is the address in use, without a final slash.
func (c *Client) BaseURL() string { return c.base }

// Bound limits a step of several requests to the account's timeout.
func (c *Client) Bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, c.timeout)
}

// Get reads. The path's variable parts must be escaped.
func (c *Client) Get(ctx context.Context, path string, query url.Values) Reply {
	if len(query) > 0 {
		path += "?" + query.Encode()
	}
	return c.Do(ctx, http.MethodGet, path, "", nil)
}

// PostJSON sends body with its members in a fixed order, so that a resend is the same bytes.
func PostJSON[Body any](ctx context.Context, c *Client, path, key string, body Body) Reply {
	return SendJSON(ctx, c, http.MethodPost, path, key, body)
}

// SendJSON is PostJSON for any method.
func SendJSON[Body any](ctx context.Context, c *Client, method, path, key string, body Body) Reply {
	encoded, err := json.Marshal(body, json.Deterministic(true))
	if err != nil {
		return notSent("the request cannot be written as JSON", 0)
	}
	return c.Do(ctx, method, path, key, encoded)
}

// Do makes one request, with key as its Idempotency-Key if there is one. It follows no redirect.
func (c *Client) Do(ctx context.Context, method, path, key string, body []byte) Reply {
	ctx, cancel := c.Bound(ctx)
	defer cancel()
	if why, wait := c.manners.enter(ctx); why != "" {
		return notSent(why, wait)
	}
	defer c.manners.leave()
	reply := c.roundTrip(ctx, method, path, key, body)
	unreachable := reply.lost != nil && reply.lost.Verdict == payment.NotExecuted
	c.manners.observe(unreachable || !c.ours && (reply.lost != nil || reply.Status >= http.StatusInternalServerError), reply.retryAfter())
	return reply
}

func (c *Client) roundTrip(ctx context.Context, method, path, key string, body []byte) Reply {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return notSent("the request's URL is not valid", 0)
	}
	request.Header = c.header.Clone()
	if key != "" {
		// net/http resends a POST by itself when a reused connection fails, if it finds this header under its
		// canonical name. Header names have no case on the wire.
		request.Header["idempotency-key"] = []string{key}
	}
	if c.ours {
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil && !connected.Load() {
		return notSent("cannot connect: "+err.Error(), 0)
	}
	if err != nil {
		return unanswered("no reply: " + err.Error())
	}
	defer response.Body.Close()
	read, err := readReply(response)
	if err != nil {
		return unanswered(fmt.Sprintf("HTTP %d: %v", response.StatusCode, err))
	}
	return Reply{Status: response.StatusCode, Header: response.Header, Body: read}
}

func readReply(response *http.Response) ([]byte, error) {
	if size := response.ContentLength; size >= 0 && size <= replyBytesMax {
		body := make([]byte, size)
		_, err := io.ReadFull(response.Body, body)
		return body, err
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, replyBytesMax))
}
