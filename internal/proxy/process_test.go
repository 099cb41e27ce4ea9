//go:build integration

package proxy_test

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testdynamo"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
	"github.com/semel/semel/internal/testredis"
	"github.com/semel/semel/keyring"
)

// site is the environment that a group of proxies share.
type site []string

func (s site) command(t *testing.T, args ...string) *exec.Cmd {
	command := exec.Command(testnode.Binary(t), args...)
	command.Env = append(os.Environ(), s...)
	return command
}

type process struct {
	*exec.Cmd
	url string
}

func (s site) start(t *testing.T, u *upstream, flags ...string) process {
	command := s.command(t, append([]string{"proxy", "--upstream", u.URL, "--listen", "127.0.0.1:0", "--lease", "2s"}, flags...)...)
	return process{command, regexp.MustCompile(`http://[^,]+`).FindString(testenv.Serve(t, command, "listening"))}
}

// settle retries for as long as the key is in flight.
func (p process) settle(t *testing.T, key string) (got reply) {
	testnode.Eventually(t, "a final answer", func() bool {
		got = post(t, p.url, key)
		return got.header.Get("Retry-After") == ""
	})
	return got
}

func postgresSite(t *testing.T) site {
	return site{"SEMEL_STORE=" + testdb.Private(t).URL(), "SEMEL_ENCRYPTION_KEYS=" + keyring.Generate()}
}

func TestKilledProxyLeavesAnUnknownOutcomeThatAnOperatorCanRelease(t *testing.T) {
	for name, newSite := range map[string]func(*testing.T) site{
		"built-in": func(t *testing.T) site { return site{"SEMEL_DATA_DIR=" + t.TempDir()} },
		"DynamoDB": func(t *testing.T) site {
			return site{
				"SEMEL_STORE=dynamodb://keys?region=us-east-1&create=true&endpoint=" + testdynamo.Start(t),
				"SEMEL_ENCRYPTION_KEYS=" + keyring.Generate(), "SEMEL_REDIS_URL=" + testredis.Start(t).URL(),
				"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true",
				"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, arrived := newSite(t), make(chan struct{})
			u := newUpstream(t, map[int32]http.HandlerFunc{2: func(w http.ResponseWriter, r *http.Request) {
				close(arrived)
				hang(w, r)
			}})
			doomed := s.start(t, u)
			require.Equal(t, "call 1", post(t, doomed.url, "answered").body)
			go post(t, doomed.url, "cut off")
			<-arrived
			require.NoError(t, doomed.Process.Kill())

			next := s.start(t, u)
			require.Equal(t, "call 1", post(t, next.url, "answered").body)
			refusal := next.settle(t, "cut off").body
			require.Contains(t, refusal, idempotency.CodeOutcomeUnknown)
			id := regexp.MustCompile(`[0-9a-f]{32}`).FindString(refusal)
			require.Regexp(t, id+`.*POST /orders cut off`, testnode.Run(t, s.command(t, "proxy-keys", "list")).Stdout)
			require.Zero(t, testnode.Run(t, s.command(t, "proxy-keys", "release", id)).Status)
			require.Equal(t, "call 3", post(t, next.url, "cut off").body)
			require.Contains(t, testnode.Run(t, s.command(t, "proxy-keys", "release", id)).Stderr, "not an unresolved key")
			require.JSONEq(t, "[]", testnode.Run(t, s.command(t, "proxy-keys", "list", "--json")).Stdout)
		})
	}
}

// heldCall is a call to the upstream that is answered only once released.
type heldCall struct{ arrived, released chan struct{} }

func newHeldCall() heldCall { return heldCall{make(chan struct{}), make(chan struct{})} }

func (c heldCall) answer(t *testing.T, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		close(c.arrived)
		select {
		case <-c.released:
		case <-t.Context().Done():
		}
		_, _ = io.WriteString(w, text)
	}
}

func TestFrozenProxyCanNeitherFreeNorAnswerItsSuccessorsKey(t *testing.T) {
	t.Parallel()
	s, first, second := postgresSite(t), newHeldCall(), newHeldCall()
	u := newUpstream(t, map[int32]http.HandlerFunc{1: first.answer(t, "stale"), 2: second.answer(t, "second")})
	a, b := s.start(t, u, "--resume"), s.start(t, u, "--resume", "--lease", "1m")
	stale, successor := make(chan reply, 1), make(chan reply, 1)
	go func() { stale <- post(t, a.url, "k") }()
	<-first.arrived
	thaw := testenv.Freeze(t, a.Process)
	go func() { successor <- b.settle(t, "k") }()
	<-second.arrived

	close(first.released)
	thaw()
	require.Contains(t, (<-stale).body, idempotency.CodeKeyInFlight)
	require.Contains(t, post(t, a.url, "k").body, idempotency.CodeKeyInFlight)

	close(second.released)
	require.Equal(t, "second", (<-successor).body)
	require.Equal(t, "second", post(t, a.url, "k").body)
	require.EqualValues(t, 2, u.calls.Load())
}

func TestTerminatedProxyFinishesItsRequestWhileDuplicatesWait(t *testing.T) {
	t.Parallel()
	s, metrics := postgresSite(t), testenv.FreeAddr(t)
	first := newHeldCall()
	u := newUpstream(t, map[int32]http.HandlerFunc{1: first.answer(t, "first")})
	a, b := s.start(t, u, "--lease", "1m"), s.start(t, u, "--metrics-listen", metrics)
	var all sync.WaitGroup
	all.Go(func() { assert.Equal(t, "first", post(t, a.url, "k").body) })
	<-first.arrived
	require.NoError(t, a.Process.Signal(syscall.SIGTERM))
	testnode.Eventually(t, "the listener to close", func() bool { return post(t, a.url, "").status == 0 })
	for range 50 {
		all.Go(func() { assert.Equal(t, "first", b.settle(t, "k").body) })
	}
	close(first.released)
	all.Wait()
	require.NoError(t, a.Wait())
	require.EqualValues(t, 1, u.calls.Load())
	require.Equal(t, http.StatusOK, send(t, http.MethodGet, "http://"+metrics+"/readyz", "").status)
	require.Contains(t, send(t, http.MethodGet, "http://"+metrics+"/metrics", "").body, `semel_proxy_request_seconds_count{outcome="replayed"} 50`)

	rotated := append(s, "SEMEL_ENCRYPTION_KEYS="+keyring.Generate()+","+s[1][len("SEMEL_ENCRYPTION_KEYS="):])
	require.Contains(t, testnode.Run(t, rotated.command(t, "proxy-keys", "reseal")).Stdout, "Every key")
}
