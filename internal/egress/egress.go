// Package egress makes signed requests to URLs that merchants name. It connects only where the Policy permits,
// uses no proxy, follows no redirect, and never sends a request twice by itself.
package egress

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/semel/semel/internal/problem"
)

const (
	defaultTimeout    = 15 * time.Second
	defaultReplyBytes = 64 << 10
)

// Secret is a Standard Webhooks signing key.
type Secret []byte

// NewSecret makes a random key.
func NewSecret() Secret {
	secret := make(Secret, 32)
	_, _ = rand.Read(secret) // It never fails.
	return secret
}

// Reveal spells the key as receivers' libraries take it.
func (s Secret) Reveal() string { return "whsec_" + base64.StdEncoding.EncodeToString(s) }

// Request is one POST of JSON.
type Request struct {
	URL string
	// Live is the merchant's.
	Live bool
	// ID is the webhook-id header, the same on every try.
	ID   string
	Body []byte
	// Secrets each add a signature, so that a receiver can change from one to the next.
	Secrets []Secret
	// Header is added to the request, and may be nil.
	Header http.Header
	// Timeout covers everything from the look-up to the reply's last byte. The default is 15 s.
	Timeout time.Duration
	// ReplyBytes is how much of the reply's body is read. The default is 64 KiB.
	ReplyBytes int64
}

// Reply is an answer of any status.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
	// Truncated says that the body went on past ReplyBytes.
	Truncated bool
}

// OK reports whether the status is 2xx.
func (r Reply) OK() bool { return r.Status/100 == 2 }

// RetryAfter is the wait that the reply asks for, or 0.
func (r Reply) RetryAfter() time.Duration { return problem.RetryAfter(r.Header.Get("Retry-After")) }

// Error is a request without an answer. Its text is fit for the merchant: it shows nothing of our own network.
type Error struct{ cause error }

func (e Error) Unwrap() error { return e.cause }

func (e Error) Error() string {
	var (
		dns         *net.DNSError
		certificate *tls.CertificateVerificationError
		timeout     net.Error
		op          *net.OpError
	)
	switch {
	case errors.Is(e.cause, ErrPrivateAddress):
		return ErrPrivateAddress.Error()
	case errors.Is(e.cause, ErrPlainHTTP):
		return ErrPlainHTTP.Error()
	case errors.As(e.cause, &dns):
		return "the host's name cannot be resolved"
	case errors.As(e.cause, &certificate):
		return certificate.Error()
	case errors.As(e.cause, &timeout) && timeout.Timeout():
		return "no reply in time"
	case errors.As(e.cause, &op) && op.Op == "dial":
		return "cannot connect"
	case errors.As(e.cause, new(tls.RecordHeaderError)):
		return "the server does not speak TLS"
	}
	return "the connection ended without a whole reply"
}

// Client keeps connections open between requests.
type Client struct {
	Policy
	// One pool for each set of rights, so that nobody reuses a connection that they could not have opened.
	test, live, livePlain *http.Transport
}

// New returns a client that keeps to policy.
func New(policy Policy) *Client {
	return &Client{Policy: policy, test: policy.transport(false, false), live: policy.transport(true, true), livePlain: policy.transport(true, false)}
}

func (p Policy) transport(live, encrypted bool) *http.Transport {
	dialer := &net.Dialer{Timeout: 10 * time.Second, Control: func(_, address string, _ syscall.RawConn) error {
		resolved, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return p.Permit(resolved.Addr(), live, encrypted)
	}}
	return &http.Transport{
		DialContext: dialer.DialContext, TLSHandshakeTimeout: 10 * time.Second, DisableCompression: true,
		MaxIdleConns: 1024, MaxIdleConnsPerHost: 128, MaxResponseHeaderBytes: 32 << 10,
		// Below the 5 s after which Node.js, uvicorn and Apache close an idle connection.
		IdleConnTimeout: 4 * time.Second,
	}
}

// Close drops the idle connections.
func (c *Client) Close() {
	for _, transport := range []*http.Transport{c.test, c.live, c.livePlain} {
		transport.CloseIdleConnections()
	}
}

// Post sends a request once. After an error, which is an Error, the receiver may or may not have acted.
func (c *Client) Post(ctx context.Context, r Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(r.Timeout, defaultTimeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.URL, bytes.NewReader(r.Body))
	if err != nil {
		return Reply{}, Error{err}
	}
	request.Header = r.header(time.Now())
	transport := c.test
	if r.Live {
		if transport = c.livePlain; request.URL.Scheme == "https" {
			transport = c.live
		}
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Reply{}, Error{err}
	}
	defer response.Body.Close()
	reply, most := Reply{Status: response.StatusCode, Header: response.Header}, cmp.Or(r.ReplyBytes, defaultReplyBytes)
	if response.ContentLength != 0 {
		if reply.Body, err = io.ReadAll(io.LimitReader(response.Body, most+1)); err != nil {
			return Reply{}, Error{err}
		}
	}
	if reply.Truncated = int64(len(reply.Body)) > most; reply.Truncated {
		reply.Body = reply.Body[:most]
	}
	return reply, nil
}

var jsonType, userAgent = []string{"application/json"}, []string{"Semel"}

func (r *Request) header(now time.Time) http.Header {
	timestamp := strconv.FormatInt(now.Unix(), 10)
	signatures := make([]string, len(r.Secrets))
	for i, secret := range r.Secrets {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(r.ID + "." + timestamp + "."))
		mac.Write(r.Body)
		signatures[i] = "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	header := http.Header{
		"Content-Type": jsonType, "User-Agent": userAgent,
		"Webhook-Id": {r.ID}, "Webhook-Timestamp": {timestamp}, "Webhook-Signature": {strings.Join(signatures, " ")},
	}
	for name, values := range r.Header {
		// net/http resends a POST when a reused connection fails, if it finds Idempotency-Key under its canonical
		// name. Header names have no case on the wire.
		header[strings.ToLower(name)] = values
	}
	return header
}
