//go:build integration

package sdk

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// fault handles one request in place of passing it on. forward gets the server's reply.
type fault func(w http.ResponseWriter, r *http.Request, forward func() *httptest.ResponseRecorder)

func pass(w http.ResponseWriter, _ *http.Request, forward func() *httptest.ResponseRecorder) {
	reply := forward()
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes())
}

func dropRequest(http.ResponseWriter, *http.Request, func() *httptest.ResponseRecorder) {
	panic(http.ErrAbortHandler)
}

func dropReply(_ http.ResponseWriter, _ *http.Request, forward func() *httptest.ResponseRecorder) {
	forward()
	panic(http.ErrAbortHandler)
}

func holdReply(_ http.ResponseWriter, r *http.Request, forward func() *httptest.ResponseRecorder) {
	forward()
	<-r.Context().Done()
}

func cutReply(w http.ResponseWriter, _ *http.Request, forward func() *httptest.ResponseRecorder) {
	reply := forward()
	w.Header().Set("Content-Length", strconv.Itoa(reply.Body.Len()))
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Next(20))
}

// replaceReply lets the request take effect, then answers as a gateway might.
func replaceReply(status int, body string, header ...string) fault {
	return func(w http.ResponseWriter, r *http.Request, forward func() *httptest.ResponseRecorder) {
		forward()
		refuse(status, body, header...)(w, r, nil)
	}
}

// refuse answers without passing the request on. header is pairs of name and value.
func refuse(status int, body string, header ...string) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ func() *httptest.ResponseRecorder) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// attempt is a request as the proxy saw it.
type attempt struct {
	key, target, body string
	at                time.Time
}

// proxy stands between a client and the server, and spends one fault on each request until they run out.
type proxy struct {
	url      string
	mu       sync.Mutex
	faults   []fault
	attempts []attempt
}

func startProxy(t *testing.T, serverURL string, faults []fault) *proxy {
	target, err := url.Parse(serverURL)
	require.NoError(t, err)
	upstream, p := httputil.NewSingleHostReverseProxy(target), &proxy{faults: faults}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		p.next(attempt{r.Header.Get("Idempotency-Key"), r.RequestURI, string(body), time.Now()})(w, r, func() *httptest.ResponseRecorder {
			reply := httptest.NewRecorder()
			upstream.ServeHTTP(reply, r)
			return reply
		})
	}))
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *proxy) next(seen attempt) fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attempts = append(p.attempts, seen)
	if n := len(p.attempts); n <= len(p.faults) {
		return p.faults[n-1]
	}
	return pass
}

func (p *proxy) seen() []attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.attempts)
}
