// Package client calls Semel's API. Each call has one idempotency key, which it keeps while it retries and while it
// waits for an outcome, so no failure of the network can make it act twice.
package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/google/uuid"
)

const (
	// defaultTimeout outlasts the server's default processor timeout and a retry after it.
	defaultTimeout = time.Minute
	// defaultAttemptTimeout is far above the 2 s within which the server answers, if only with a 202.
	defaultAttemptTimeout = 15 * time.Second
)

// Config needs only a URL and an API key.
type Config struct {
	URL    string
	APIKey string
	// Timeout bounds a call with all its retries and waiting; the default is a minute. A context can shorten it.
	Timeout time.Duration
	// AttemptTimeout bounds one request, unless it carries a file; the default is 15 s.
	AttemptTimeout time.Duration
	// Transport defaults to a copy of http.DefaultTransport that keeps more idle connections.
	Transport http.RoundTripper
}

// Client is safe for concurrent use.
type Client struct {
	config Config
	http   *http.Client
}

var headerValue = regexp.MustCompile(`^[!-~]([ -~]*[!-~])?$`)

// New makes no request.
func New(config Config) (*Client, error) {
	if base, err := url.Parse(config.URL); err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("semel: the URL must start with http:// or https://")
	}
	if !headerValue.MatchString(config.APIKey) {
		return nil, errors.New("semel: the API key is empty, or has a line break or other stray character")
	}
	config.URL = strings.TrimRight(config.URL, "/")
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.AttemptTimeout = cmp.Or(config.AttemptTimeout, defaultAttemptTimeout)
	if standard, ok := http.DefaultTransport.(*http.Transport); ok && config.Transport == nil {
		pooled := standard.Clone()
		pooled.MaxIdleConnsPerHost = pooled.MaxIdleConns
		config.Transport = pooled
	}
	// A followed redirect would turn a POST into a GET, whose 200 would pass for success.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{config, &http.Client{Transport: config.Transport, CheckRedirect: stay}}, nil
}

// Option changes one call.
type Option func(*request)

// WithKey sets the idempotency key in place of a fresh UUID. Store a key with the intent, and a call repeated
// after a crash is still the same call.
func WithKey(key string) Option { return func(r *request) { r.key = key } }

// request is the same on each attempt.
type request struct {
	method, path string
	query        url.Values
	key          string
	contentType  string
	body         []byte
}

// longPoll is how long the request asks the server to hold it, which no timeout should count.
func (r request) longPoll() time.Duration {
	seconds, _ := strconv.ParseUint(r.query.Get("wait"), 10, 16)
	return time.Duration(seconds) * time.Second
}

// route is what a generated method knows about its call. Query and body are generated types, or nil.
type route struct {
	method, path string
	query, body  any
}

func (r route) request(options []Option) (req request, err error) {
	req = request{method: r.method, path: r.path}
	if r.method == http.MethodPost {
		req.key = uuid.NewString()
		for _, option := range options {
			option(&req)
		}
		if !headerValue.MatchString(req.key) {
			return req, errors.New("semel: an idempotency key must be printable ASCII, and not empty")
		}
	}
	if req.query, err = queryValues(r.query); err != nil {
		return req, err
	}
	switch body := r.body.(type) {
	case nil:
	case []byte:
		req.contentType, req.body = fileType, body
	default:
		req.contentType = "application/json"
		// Only nil is left out: a pointer to an empty value is how an update clears a field.
		req.body, err = json.Marshal(body, jsonv1.OmitEmptyWithLegacySemantics(true))
	}
	return req, err
}

const fileType = "application/octet-stream"

// call makes a request whose answer is a T: a generated type, or []byte for an answer that is not JSON.
func call[T any](ctx context.Context, c *Client, r route, options []Option) (*T, error) {
	req, err := r.request(options)
	if err != nil {
		return nil, err
	}
	return settle[T](ctx, c, req)
}

// reply is a response that was read to its end.
type reply struct {
	status int
	header http.Header
	body   []byte
}

func (c *Client) attempt(ctx context.Context, req request, carriesFile bool) (reply, error) {
	if !carriesFile {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.config.AttemptTimeout+req.longPoll())
		defer cancel()
	}
	address := strings.TrimSuffix(c.config.URL+req.path+"?"+req.query.Encode(), "?")
	out, err := http.NewRequestWithContext(ctx, req.method, address, bytes.NewReader(req.body))
	if err != nil {
		return reply{}, err
	}
	out.Header.Set("Authorization", "Bearer "+c.config.APIKey)
	if req.key != "" {
		out.Header.Set("Idempotency-Key", req.key)
	}
	if req.contentType != "" {
		out.Header.Set("Content-Type", req.contentType)
	}
	response, err := c.http.Do(out)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{}, fmt.Errorf("read the reply: %w", err)
	}
	return reply{response.StatusCode, response.Header, body}, nil
}
