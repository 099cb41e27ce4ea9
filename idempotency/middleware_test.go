package idempotency_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
)

func TestPackageImportsNoDatabaseDriver(t *testing.T) {
	t.Parallel()
	imports, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(imports), "net/http")
	require.NotRegexp(t, "pgx|rueidis|aws|database/sql", string(imports))
}

func TestScopeIsRequired(t *testing.T) {
	_, err := idempotency.New(idempotency.Config{Store: new(idempotency.MemoryStore)})
	require.ErrorContains(t, err, "Config.Scope")

	handler := new(script)
	for _, failure := range []error{nil, errors.New("secret")} {
		policy := func(*http.Request) (idempotency.Policy, error) { return idempotency.Policy{}, failure }
		reply := retry(newMiddleware(t, idempotency.Config{Policy: policy}).Leased(handler))
		requireProblem(t, reply, http.StatusUnauthorized, idempotency.CodeUnauthorized)
		require.NotContains(t, reply.Body.String(), "secret")
	}
	require.Zero(t, handler.runs.Load())
}

func TestKeyIsScopedByCallerMethodAndPath(t *testing.T) {
	guarded := newMiddleware(t, idempotency.Config{}).Leased(new(script))
	mux := http.NewServeMux()
	mux.Handle("/", guarded)
	mux.Handle("/v2/", http.StripPrefix("/v2", guarded))
	for i, vary := range []func(*http.Request){
		func(*http.Request) {},
		func(r *http.Request) { r.Header.Set("Authorization", "Bearer b") },
		func(r *http.Request) { r.Method = http.MethodPatch },
		func(r *http.Request) { r.URL.Path, r.RequestURI = "/refunds", "/refunds" },
		func(r *http.Request) { r.URL.Path, r.RequestURI = "/v2/orders", "/v2/orders" },
	} {
		for range 2 {
			r := request("k", "")
			vary(r)
			require.Equal(t, "run "+strconv.Itoa(i+1), send(mux, r).Body.String())
		}
	}
}

func TestKeySpellings(t *testing.T) {
	guarded := newMiddleware(t, idempotency.Config{}).Leased(new(script))
	require.Equal(t, "run 1", send(guarded, request(`a"b\`, "")).Body.String())
	require.Equal(t, "run 1", send(guarded, request(`"a\"b\\"`, "")).Body.String())
	require.Equal(t, "run 2", send(guarded, request(`A"b\`, "")).Body.String())
	require.Equal(t, "run 3", send(guarded, request(`"`+strings.Repeat("é", 255)+`"`, "")).Body.String())

	for _, key := range []string{"", `""`} {
		requireProblem(t, send(guarded, request(key, "")), http.StatusBadRequest, idempotency.CodeKeyMissing)
	}
	for _, keys := range [][]string{{strings.Repeat("k", 256)}, {`"open`}, {`"a"b`}, {`"a\n"`}, {"a\tb"}, {"\xff"}, {"a", "b"}} {
		r := request("", "")
		r.Header[idempotency.HeaderKey] = keys
		requireProblem(t, send(guarded, r), http.StatusBadRequest, idempotency.CodeInvalidRequest)
	}
}

func TestUnguardedRequestsPassThrough(t *testing.T) {
	handler := new(script)
	guarded := newMiddleware(t, idempotency.Config{KeyOptional: true}).Leased(handler)
	for range 2 {
		send(guarded, request("", ""))
		put := request("k", "")
		put.Method = http.MethodPut
		send(guarded, put)
	}
	require.EqualValues(t, 4, handler.runs.Load())
}

func TestBadBodyDoesNotUseUpTheKey(t *testing.T) {
	guarded := newMiddleware(t, idempotency.Config{MaxBody: 4}).Leased(new(script))
	declared, chunked, broken := request("k", "12345"), request("k", "12345"), request("k", "1234")
	chunked.ContentLength = -1
	broken.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	declared.Body = broken.Body
	requireProblem(t, send(guarded, declared), http.StatusRequestEntityTooLarge, idempotency.CodeRequestTooLarge)
	requireProblem(t, send(guarded, chunked), http.StatusRequestEntityTooLarge, idempotency.CodeRequestTooLarge)
	requireProblem(t, send(guarded, broken), http.StatusBadRequest, idempotency.CodeInvalidRequest)
	require.Equal(t, "run 1", send(guarded, request("k", "1234")).Body.String())
}

func TestClientThatSendsAllBeforeItReadsHearsThatTheBodyIsTooLarge(t *testing.T) {
	server := httptest.NewServer(newMiddleware(t, idempotency.Config{MaxBody: 4}).Leased(new(script)))
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	large := request("k", strings.Repeat("x", 16<<20)) // More than the sockets' buffers hold.
	large.Close = true
	require.NoError(t, large.Write(conn))
	reply, err := http.ReadResponse(bufio.NewReader(conn), large)
	require.NoError(t, err)
	defer reply.Body.Close()
	require.Equal(t, http.StatusRequestEntityTooLarge, reply.StatusCode)
}

func TestReplayHasStatusBodyAndSafeHeadersButNoCookie(t *testing.T) {
	guarded := newMiddleware(t, idempotency.Config{}).Leased(&script{first: func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "session", Value: "secret"})
		w.Header()["set-cookie"] = []string{"miscased=secret"}
		w.Header().Set("Location", "/orders/1")
		w.Header().Set("X-RateLimit-Remaining", "9")
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusCreated)
		w.Header().Set("Too-Late", "1")
		_, _ = io.Copy(w, r.Body)
	}})
	var exchanges int
	outer := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		exchanges++
		w.Header().Set("Exchange", strconv.Itoa(exchanges))
		guarded.ServeHTTP(w, r)
	})
	first, replay := retry(outer), retry(outer)
	require.Equal(t, "session=secret", first.Header().Get("Set-Cookie"))
	require.Equal(t, "1", first.Header().Get("Exchange"))
	require.Empty(t, first.Header().Get(idempotency.HeaderReplayed))
	require.Equal(t, http.StatusCreated, replay.Code)
	require.Equal(t, "{}", replay.Body.String())
	require.Equal(t, http.Header{"Location": {"/orders/1"}, "Exchange": {"2"}, idempotency.HeaderReplayed: {"true"}}, replay.Header())
}

func TestPolicySetsMismatchStatusAndRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []string
		guarded := newMiddleware(t, idempotency.Config{
			Policy: func(*http.Request) (idempotency.Policy, error) {
				return idempotency.Policy{Scope: "a", Retention: time.Hour, MismatchStatus: http.StatusConflict}, nil
			},
			Observe: func(_ *http.Request, o idempotency.Observation) {
				seen = append(seen, o.Outcome.String()+" "+strconv.Itoa(o.Status)+" "+o.Key)
			},
		}).Leased(new(script))
		retry(guarded)
		time.Sleep(time.Hour - time.Second)
		retry(guarded)
		mismatch := send(guarded, request("k", "other"))
		requireProblem(t, mismatch, http.StatusConflict, idempotency.CodeKeyReused)
		require.Empty(t, mismatch.Header().Get("Retry-After"))

		time.Sleep(time.Second)
		require.Equal(t, "run 2", send(guarded, request("k", "other")).Body.String())
		send(guarded, request("", ""))
		require.Equal(t, []string{"executed 201 k", "replayed 201 k", "mismatch 409 k", "executed 201 k", "missing_key 400 "}, seen)
	})
}

func TestDuplicateWaitsOneSecondForTheFirstRequest(t *testing.T) {
	for name, sameProcess := range map[string]bool{"same process": true, "another process": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				config := idempotency.Config{Store: new(idempotency.MemoryStore)}
				handler := &script{first: func(w http.ResponseWriter, _ *http.Request) {
					time.Sleep(1500 * time.Millisecond)
					_, _ = io.WriteString(w, "slow")
				}}
				first := newMiddleware(t, config).Leased(handler)
				second := first
				if !sameProcess {
					second = newMiddleware(t, config).Leased(handler)
				}
				go retry(first)
				synctest.Wait()
				began, busy := time.Now(), retry(second)
				requireProblem(t, busy, http.StatusConflict, idempotency.CodeKeyInFlight)
				require.Equal(t, "1", busy.Header().Get("Retry-After"))
				require.Equal(t, time.Second, time.Since(began), "on the simulated clock")
				require.Equal(t, "slow", retry(second).Body.String())
			})
		})
	}
}

func TestASentResponseKeepsOuterHeadersAndIsReplayedWithoutItsCookie(t *testing.T) {
	shared := idempotency.Response{Status: http.StatusCreated, Header: http.Header{"Location": {"/1"}, "Set-Cookie": {"a=b"}}, Body: []byte("made")}
	guarded := newMiddleware(t, idempotency.Config{}).Leased(&script{first: func(w http.ResponseWriter, _ *http.Request) { shared.Send(w) }})
	outer := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Origin")
		guarded.ServeHTTP(w, r)
	})
	first, replay := retry(outer), retry(outer)
	require.Equal(t, http.Header{"Vary": {"Origin"}, "Location": {"/1"}, "Set-Cookie": {"a=b"}}, first.Header())
	require.Equal(t, http.Header{"Vary": {"Origin"}, "Location": {"/1"}, idempotency.HeaderReplayed: {"true"}}, replay.Header())
	for _, reply := range []*httptest.ResponseRecorder{first, replay} {
		require.Equal(t, http.StatusCreated, reply.Code)
		require.Equal(t, "made", reply.Body.String())
	}
	require.Len(t, shared.Header, 2, "the handler's own header is left as it was")
}
