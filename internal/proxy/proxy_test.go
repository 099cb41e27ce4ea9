package proxy_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/proxy"
	"github.com/semel/semel/internal/testenv"
)

// upstream is an API that knows nothing of keys. It answers with the number of the call, unless a test steps in.
type upstream struct {
	*httptest.Server
	calls atomic.Int32
}

func newUpstream(t *testing.T, on map[int32]http.HandlerFunc) *upstream {
	u := new(upstream)
	u.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := u.calls.Add(1)
		if handler := on[call]; handler != nil {
			handler(w, r)
			return
		}
		_, _ = fmt.Fprint(w, "call ", call)
	}))
	t.Cleanup(u.Close)
	return u
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func configure(t *testing.T, flags ...string) (config proxy.Config) {
	_, err := kong.Must(&config).Parse(flags)
	require.NoError(t, err)
	return config
}

func front(t *testing.T, u *upstream, flags ...string) (url string) {
	handler, err := proxy.New(configure(t, append(flags, "--upstream", u.URL)...), new(idempotency.MemoryStore), nil)
	require.NoError(t, err)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

type reply struct {
	status int // Zero if the connection broke.
	header http.Header
	body   string
}

// A client that keeps no connection never resends by itself.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

// send takes headers as "Name: value".
func send(t *testing.T, method, url, body string, headers ...string) reply {
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	assert.NoError(t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	response, err := client.Do(r)
	if err != nil {
		return reply{}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{}
	}
	return reply{response.StatusCode, response.Header, string(text)}
}

func post(t *testing.T, url, key string) reply {
	return send(t, http.MethodPost, url+"/orders", "{}", "Authorization: a", "Idempotency-Key: "+key)
}

func TestOtherTrafficPassesThroughUnchanged(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header()["Content-Type"] = nil
		w.Header().Set("Set-Cookie", "a=b")
		w.WriteHeader(http.StatusTeapot)
		_, _ = fmt.Fprintln(w, r.Method, r.Host, r.RequestURI, string(body), r.Header["Idempotency-Key"], r.Header["Accept-Encoding"],
			r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Proto"], r.Header[proxy.HeaderResumed])
	}
	url := front(t, newUpstream(t, map[int32]http.HandlerFunc{1: echo}))
	got := send(t, http.MethodPut, url+"/a%2Fb//../c?z=1;y&a=%zz", "<html>",
		"Idempotency-Key: k", "X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https", proxy.HeaderResumed+": true")
	require.Equal(t, "PUT "+url[len("http://"):]+" /a%2Fb//../c?z=1;y&a=%zz <html> [k] [] [192.0.2.1, 127.0.0.1] [https] []\n", got.body)
	require.Equal(t, http.StatusTeapot, got.status)
	require.Equal(t, "a=b", got.header.Get("Set-Cookie"))
	require.NotContains(t, got.header, "Content-Type")

	require.Equal(t, "call 2", send(t, http.MethodPost, url, "").body)
	require.Equal(t, "call 3", send(t, http.MethodPost, url, "").body)
}

func TestReplayKeepsTheUpstreamsHeaders(t *testing.T) {
	url := front(t, newUpstream(t, map[int32]http.HandlerFunc{1: func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/csv")
		w.(http.Flusher).Flush()
		_, _ = io.WriteString(w, r.Header.Get("Idempotency-Key"))
	}}))
	for _, replayed := range []string{"", "true"} {
		got := post(t, url, "k")
		require.Equal(t, "k", got.body)
		require.Equal(t, "text/csv", got.header.Get("Content-Type"))
		require.Equal(t, replayed, got.header.Get(idempotency.HeaderReplayed))
	}
}

func TestCallersNeverGetEachOthersAnswers(t *testing.T) {
	for _, c := range []struct {
		flags      []string
		alice, bob string
	}{
		{nil, "Authorization: alice", "Authorization: bob"},
		{[]string{"--scope-header", "x-api-key"}, "X-Api-Key: alice", "X-Api-Key: bob"},
		{[]string{"--scope-cookie", "session"}, "Cookie: session=alice", "Cookie: session=bob"},
	} {
		u := newUpstream(t, nil)
		url := front(t, u, c.flags...)
		as := func(caller string) reply { return send(t, http.MethodPost, url, "", "Idempotency-Key: k", caller) }
		for range 2 {
			require.Equal(t, "call 1", as(c.alice).body)
			require.Equal(t, "call 2", as(c.bob).body)
			require.Contains(t, as("Cookie: other=1").body, "tells callers apart")
		}
		require.EqualValues(t, 2, u.calls.Load())
	}
}

func TestRequestIsNotResentWhenAReusedConnectionFails(t *testing.T) {
	for _, method := range []string{http.MethodPost, http.MethodDelete} {
		for _, body := range []string{"", "{}"} {
			u := newUpstream(t, map[int32]http.HandlerFunc{2: hangUp})
			url := front(t, u)
			post(t, url, "opens the connection")
			got := send(t, method, url, body, "Authorization: a", "Idempotency-Key: k", "X-Idempotency-Key: k")
			require.Contains(t, got.body, proxy.CodeUpstreamFailed)
			require.EqualValues(t, 2, u.calls.Load())
		}
	}
}

func TestRetryAfterTheUpstreamMayHaveActedIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		first   http.HandlerFunc
		timeout string
		status  int
	}{
		"hang-up": {hangUp, "1m", http.StatusBadGateway},
		"timeout": {hang, "1s", http.StatusGatewayTimeout},
		"error":   {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) }, "1m", 500},
		"half a reply": {func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, "half")
			w.(http.Flusher).Flush()
			hangUp(w, r)
		}, "1m", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := front(t, newUpstream(t, map[int32]http.HandlerFunc{1: c.first}), "--upstream-timeout", c.timeout)
			require.Equal(t, c.status, post(t, url, "k").status)
			require.Contains(t, post(t, url, "k").body, idempotency.CodeOutcomeUnknown)
		})
	}
}

func TestRetryRunsIfTheUpstreamWasNeverReached(t *testing.T) {
	address := testenv.FreeAddr(t)
	late := &httptest.Server{URL: "http://" + address, Config: &http.Server{Handler: newUpstream(t, nil).Config.Handler}}
	url := front(t, &upstream{Server: late})
	require.Contains(t, post(t, url, "k").body, proxy.CodeUpstreamUnreachable)

	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	late.Listener, late.URL = listener, ""
	late.Start()
	defer late.Close()
	require.Equal(t, "call 1", post(t, url, "k").body)
}

func TestUpstreamCanDeclareTheOutcome(t *testing.T) {
	for outcome, want := range map[string]string{
		"final": "first", "none": "again ", "resumable": "again true", "misspelt": idempotency.CodeOutcomeUnknown,
	} {
		downstream := make(chan string, 1)
		url := front(t, newUpstream(t, map[int32]http.HandlerFunc{
			1: func(w http.ResponseWriter, r *http.Request) {
				downstream <- r.Header.Get(proxy.HeaderDownstreamKey)
				w.Header().Set(proxy.HeaderOutcome, outcome)
				http.Error(w, "first", http.StatusInternalServerError)
			},
			2: func(w http.ResponseWriter, r *http.Request) {
				assert.Len(t, r.Header.Get(proxy.HeaderDownstreamKey), 32)
				assert.Equal(t, <-downstream, r.Header.Get(proxy.HeaderDownstreamKey))
				_, _ = fmt.Fprint(w, "again ", r.Header.Get(proxy.HeaderResumed))
			},
		}))
		require.NotContains(t, post(t, url, "k").header, proxy.HeaderOutcome)
		require.Contains(t, post(t, url, "k").body, want)
	}
}

func TestFlagsChangeThePolicy(t *testing.T) {
	u := newUpstream(t, map[int32]http.HandlerFunc{1: hangUp})
	url := front(t, u, "--resume", "--require-key", "--single-caller", "--mismatch-status", "409")
	require.Equal(t, http.StatusBadGateway, post(t, url, "k").status)
	require.Equal(t, "call 2", send(t, http.MethodPost, url+"/orders", "", "Idempotency-Key: k").body)
	require.Equal(t, http.StatusConflict, send(t, http.MethodPost, url+"/orders", "other", "Idempotency-Key: k").status)
	require.Contains(t, send(t, http.MethodPost, url, "").body, idempotency.CodeKeyMissing)
}

func TestBadSettingsAreNamedWithoutTheirPasswords(t *testing.T) {
	const keys = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="
	for _, c := range []struct{ upstream, store, keys, want string }{
		{"localhost:3000", "", "", "--upstream must be a URL"},
		{"http://u:hunter2@localhost:3000", "", "", "no user"},
		{"http://localhost:8080", "", "", "own address"},
		{"http://localhost:3000", "mysql://u:hunter2@localhost", keys, "--store must be"},
		{"http://localhost:3000", "postgres://u:hunter2@localhost", "", "SEMEL_ENCRYPTION_KEYS"},
		{"http://localhost:3000", "postgres://u:hunter2@localhost:port", keys, "port"},
		{"http://localhost:3000", "dynamodb://u:hunter2@keys", keys, "dynamodb://TABLE"},
		{"http://localhost:3000", "dynamodb://keys?regoin=x", keys, "regoin"},
	} {
		err := proxy.Serve(t.Context(), configure(t, "--upstream", c.upstream), proxy.StoreConfig{Store: c.store, EncryptionKeys: c.keys}, io.Discard)
		require.ErrorContains(t, err, c.want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
