package wire

import (
	"context"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/testenv"
)

type fixture struct {
	*Client
	server   *httptest.Server
	requests atomic.Int64
}

func serve(t *testing.T, options map[string]string, handler http.HandlerFunc) *fixture {
	f := &fixture{}
	f.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.requests.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		handler(w, r)
	}))
	t.Cleanup(f.server.Close)
	f.Client = connect(t, f.server.URL, options)
	return f
}

func connect(t *testing.T, address string, options map[string]string) *Client {
	client, err := New(processor.Config{BaseURL: address, Options: options}, Profile{Rate: 1e6, Concurrency: 100})
	require.NoError(t, err)
	return client
}

func (c *Client) post(ctx context.Context, path string) Reply {
	return c.Do(ctx, http.MethodPost, path, "key", nil)
}

func verdict(reply Reply) payment.Verdict { return reply.Undecided("").Verdict }

func TestARequestIsNeverResentWhenAReusedConnectionFails(t *testing.T) {
	f := serve(t, nil, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/drop" {
			panic(http.ErrAbortHandler)
		}
	})
	require.True(t, f.post(t.Context(), "/").OK())
	require.Equal(t, payment.Unknown, verdict(f.post(t.Context(), "/drop")))
	require.EqualValues(t, 2, f.requests.Load())
}

func TestAConnectionThatClosedWhileIdleIsNotUsed(t *testing.T) {
	f := serve(t, nil, func(http.ResponseWriter, *http.Request) {})
	require.True(t, f.post(t.Context(), "/").OK())
	f.server.CloseClientConnections()
	require.Eventually(t, func() bool { return !f.pool.idle[0].isQuiet() }, time.Minute, time.Millisecond)
	require.True(t, f.post(t.Context(), "/").OK())
}

func TestUnusedConnectionsAreClosed(t *testing.T) {
	f := serve(t, nil, func(http.ResponseWriter, *http.Request) {})
	f.post(t.Context(), "/")
	f.pool.sweep()
	f.post(t.Context(), "/")
	f.pool.sweep()
	require.Len(t, f.pool.idle, 1)
	f.pool.sweep()
	require.Empty(t, f.pool.idle)
}

func TestARefusedConnectionMeansNeverSent(t *testing.T) {
	client := connect(t, "http://"+testenv.FreeAddr(t), nil)
	require.Equal(t, payment.NotExecuted, verdict(client.post(t.Context(), "/")))
}

func TestTLS(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", strings.Repeat("x", 10_000))
		w.(http.Flusher).Flush()
		_, _ = io.WriteString(w, r.RemoteAddr)
	}))
	defer server.Close()
	client := connect(t, server.URL, nil)
	require.Equal(t, payment.NotExecuted, verdict(client.post(t.Context(), "/")), "an unknown certificate")

	client.pool.tls.RootCAs = x509.NewCertPool()
	client.pool.tls.RootCAs.AddCert(server.Certificate())
	first := client.post(t.Context(), "/")
	require.NotEmpty(t, first.Body)
	require.Equal(t, first.Body, client.post(t.Context(), "/").Body, "the connection is kept")
}

func TestRepliesThatProveNothing(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"a redirect": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		},
		"too large": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, replyBytesMax+1)) },
		"cut short": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			_, _ = io.WriteString(w, "{}")
		},
	} {
		f := serve(t, nil, handler)
		reply := f.post(t.Context(), "/")
		require.False(t, reply.OK(), name)
		require.Equal(t, payment.Unknown, verdict(reply), name)
		require.EqualValues(t, 1, f.requests.Load(), name)
	}
}

func TestGivingUpMakesTheOutcomeUnknown(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	f := serve(t, nil, func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() })
	require.Equal(t, payment.Unknown, verdict(f.Get(ctx, "/", nil)))
	require.Equal(t, payment.NotExecuted, verdict(f.post(ctx, "/")))
}

func TestARequestUnderAKeyIsSeenThroughWhenItsCallerGivesUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	f := serve(t, nil, func(http.ResponseWriter, *http.Request) { cancel(); time.Sleep(20 * time.Millisecond) })
	require.True(t, f.post(ctx, "/").OK())
}

func TestRetryAfterPausesTheAccount(t *testing.T) {
	f := serve(t, nil, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "300")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	for range 3 {
		outcome := f.post(t.Context(), "/").Undecided("")
		require.Equal(t, payment.NotExecuted, outcome.Verdict)
		require.Greater(t, outcome.RetryAfter, 4*time.Minute)
	}
	require.EqualValues(t, 1, f.requests.Load())
}

func TestTheBreakerOpensAndCloses(t *testing.T) {
	var healthy atomic.Bool
	f := serve(t, nil, func(w http.ResponseWriter, _ *http.Request) {
		if !healthy.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	for range 1000 {
		f.post(t.Context(), "/")
	}
	require.Less(t, f.requests.Load(), int64(200))
	healthy.Store(true)
	require.Eventually(t, func() bool { return f.post(t.Context(), "/").OK() }, time.Minute, 10*time.Millisecond)
	require.True(t, f.post(t.Context(), "/").OK())
}

func TestCallsBeyondTheRateAreRefusedUnsent(t *testing.T) {
	f := serve(t, map[string]string{optionRate: "0.001"}, func(http.ResponseWriter, *http.Request) {})
	require.True(t, f.post(t.Context(), "/").OK())
	require.Equal(t, payment.NotExecuted, verdict(f.post(t.Context(), "/")))
	require.EqualValues(t, 1, f.requests.Load())
}

func TestCallsBeyondTheConcurrencyAreRefusedUnsent(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	f := serve(t, map[string]string{optionConcurrency: "1"}, func(http.ResponseWriter, *http.Request) { close(arrived); <-release })
	var first sync.WaitGroup
	first.Go(func() { f.post(t.Context(), "/") })
	<-arrived
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.Equal(t, payment.NotExecuted, verdict(f.post(ctx, "/")))
	close(release)
	first.Wait()
}

func TestOnlyTheSandboxIsSentTraceContext(t *testing.T) {
	f := serve(t, nil, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("Traceparent")) })
	ctx := trace.ContextWithSpanContext(t.Context(), trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}}))
	require.Empty(t, f.post(ctx, "/").Body)
	f.ours = true
	require.NotEmpty(t, f.post(ctx, "/").Body)
}
