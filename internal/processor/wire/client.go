// Package wire is how every adapter reaches its processor: one request at most per call, within the account's
// limits, with "never sent" kept apart from "unknown".
package wire

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/valyala/fasthttp"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
)

const defaultTimeout = 30 * time.Second

// Client calls one account at one processor.
type Client struct {
	base    *url.URL
	header  fasthttp.RequestHeader // What every request has.
	timeout time.Duration
	ours    bool
	traits  processor.Traits
	pool    *pool
	manners *manners
}

// New checks the account's address and options, and does no I/O.
func New(cfg processor.Config, profile Profile) (*Client, error) {
	base, err := parseBaseURL(cmp.Or(cfg.BaseURL, profile.BaseURL), cfg.Live)
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(cfg.Secret, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the secret holds a space or a character outside ASCII")
	}
	if err := profile.apply(cfg.Options); err != nil {
		return nil, err
	}
	c := &Client{
		base: base, timeout: cmp.Or(cfg.Timeout, defaultTimeout), ours: profile.Ours, traits: profile.Traits,
		manners: newManners(profile.Rate, profile.Concurrency),
	}
	c.header.SetHost(base.Host)
	c.header.SetUserAgent("Semel")
	c.header.SetContentType("application/json")
	for name, values := range profile.Header {
		c.header.Set(name, values[0])
	}
	c.pool, err = newPool(base)
	return c, err
}

func parseBaseURL(text string, live bool) (*url.URL, error) {
	base, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" || base.User != nil || strings.ContainsAny(text, "?#") {
		return nil, errors.New("the base URL must be http:// or https://, a host and perhaps a path")
	}
	if host := base.Hostname(); live && base.Scheme == "http" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, errors.New("a live account's base URL must be https://, or else on this machine")
	}
	return base, nil
}

// Traits are the profile's, as the account's options have changed them.
func (c *Client) Traits() processor.Traits { return c.traits }

// BaseURL is the address in use, without a final slash.
func (c *Client) BaseURL() string { return c.base.String() }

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
	deadline := time.Now().Add(c.timeout)
	if sooner, bounded := ctx.Deadline(); bounded && sooner.Before(deadline) {
		deadline = sooner
	}
	if why, wait := c.manners.enter(ctx); why != "" {
		return notSent(why, wait)
	}
	defer c.manners.leave()
	reply := c.exchange(ctx, deadline, method, path, key, body)
	unreachable := reply.lost != nil && reply.lost.Verdict == payment.NotExecuted
	c.manners.observe(unreachable || !c.ours && (reply.lost != nil || reply.Status >= http.StatusInternalServerError), reply.retryAfter)
	return reply
}
