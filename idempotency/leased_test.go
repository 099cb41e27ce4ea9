package idempotency_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
)

func TestWhatARetryGets(t *testing.T) {
	const replayed, runsAgain, refused = "a replay", "another run", "outcome unknown"
	status := func(status int, retryAfter string, declare ...func(*idempotency.Claim)) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			for _, f := range declare {
				f(claimOf(r))
			}
			if status == 0 {
				panic("bug")
			}
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(status)
		}
	}
	nothing, unknown, final := (*idempotency.Claim).NothingHappened, (*idempotency.Claim).OutcomeUnknown, (*idempotency.Claim).Final
	resumable := func(c *idempotency.Claim) { require.NoError(t, c.SafeToResume(t.Context())) }
	for name, c := range map[string]struct {
		first  http.HandlerFunc
		status int
		want   string
	}{
		"nothing written":              {func(http.ResponseWriter, *http.Request) {}, 200, replayed},
		"decline":                      {status(402, ""), 402, replayed},
		"lasting conflict":             {status(409, ""), 409, replayed},
		"busy conflict":                {status(409, "1"), 409, runsAgain},
		"bad request":                  {status(400, ""), 400, runsAgain},
		"throttled":                    {status(429, ""), 429, runsAgain},
		"overloaded":                   {status(503, "1"), 503, runsAgain},
		"bare 503":                     {status(503, ""), 503, refused},
		"error":                        {status(500, ""), 500, refused},
		"error declared final":         {status(500, "", final), 500, replayed},
		"error without effect":         {status(500, "", nothing), 500, runsAgain},
		"error that is safe to resume": {status(500, "", resumable), 500, runsAgain},
		"panic":                        {status(0, ""), 500, refused},
		"panic after Final":            {status(0, "", final), 500, refused},
		"panic before any effect":      {status(0, "", nothing), 500, runsAgain},
		"panic once effects began":     {status(0, "", nothing, unknown), 500, refused},
	} {
		t.Run(name, func(t *testing.T) {
			handler := &script{first: c.first}
			guarded := newMiddleware(t, idempotency.Config{}).Leased(handler)
			require.Equal(t, c.status, retry(guarded).Code)
			switch second := retry(guarded); c.want {
			case replayed:
				require.Equal(t, c.status, second.Code)
				require.Equal(t, "true", second.Header().Get(idempotency.HeaderReplayed))
			case runsAgain:
				require.Equal(t, "run 2", second.Body.String())
			case refused:
				requireProblem(t, second, http.StatusConflict, idempotency.CodeOutcomeUnknown)
				require.Empty(t, second.Header().Get("Retry-After"))
			}
		})
	}
}

func TestAbortedHandlerBreaksTheConnectionAndLeavesNoKeyRunning(t *testing.T) {
	guarded := newMiddleware(t, idempotency.Config{}).Leased(&script{first: func(_ http.ResponseWriter, r *http.Request) {
		claimOf(r).NothingHappened()
		panic(http.ErrAbortHandler)
	}})
	require.PanicsWithValue(t, http.ErrAbortHandler, func() { retry(guarded) })
	require.Equal(t, "run 2", retry(guarded).Body.String())
}

func TestPanicInMidStreamIsNotPassedOffAsAWholeReply(t *testing.T) {
	guarded := newMiddleware(t, idempotency.Config{}).Leased(&script{first: func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		panic("bug")
	}})
	require.PanicsWithValue(t, http.ErrAbortHandler, func() { retry(guarded) })
	requireProblem(t, retry(guarded), http.StatusConflict, idempotency.CodeOutcomeUnknown)
}

func TestStreamIsFinishedAndStoredAfterItsClientHasGone(t *testing.T) {
	gone, rest := make(chan struct{}), strings.Repeat("x", 1<<20)
	guarded := newMiddleware(t, idempotency.Config{Wait: time.Minute}).Leased(&script{first: func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "start ")
		w.(http.Flusher).Flush()
		<-gone
		_, err := io.WriteString(w, rest)
		assert.NoError(t, errors.Join(err, r.Context().Err()))
	}})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		context.AfterFunc(r.Context(), func() { close(gone) })
		guarded.ServeHTTP(w, r)
	}))
	defer server.Close()
	r, err := http.NewRequest(http.MethodPost, server.URL+"/orders", nil)
	require.NoError(t, err)
	r.Header = request("k", "").Header
	response, err := server.Client().Do(r)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, "start "+rest, retry(guarded).Body.String())
}

func TestOversizeResponseIsSentWholeAndNeverRunAgain(t *testing.T) {
	guarded := newMiddleware(t, idempotency.Config{MaxResponse: 5}).Leased(&script{first: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/exports/1")
		for range 3 {
			_, _ = io.WriteString(w, "abc")
		}
	}})
	require.Equal(t, "abcabcabc", retry(guarded).Body.String())
	second := retry(guarded)
	requireProblem(t, second, http.StatusGone, idempotency.CodeResponseNotKept)
	require.Equal(t, "/exports/1", second.Header().Get("Location"))
}

var errDown = errors.New("the store is down")

// flaky is one process's way to a store. While it is cut, claims are written but not acknowledged, and other writes fail.
type flaky struct {
	idempotency.Store
	cut atomic.Bool
}

func (f *flaky) unless(write func() error) error {
	if f.cut.Load() {
		return errDown
	}
	return write()
}

func (f *flaky) Acquire(ctx context.Context, lease idempotency.Lease) (bool, error) {
	won, err := f.Store.Acquire(ctx, lease)
	return won, f.unless(func() error { return err })
}

func (f *flaky) Renew(ctx context.Context, lease idempotency.Lease) error {
	return f.unless(func() error { return f.Store.Renew(ctx, lease) })
}

func (f *flaky) Complete(ctx context.Context, lease idempotency.Lease, response idempotency.Response) error {
	return f.unless(func() error { return f.Store.Complete(ctx, lease, response) })
}

func (f *flaky) Release(ctx context.Context, lease idempotency.Lease) error {
	return f.unless(func() error { return f.Store.Release(ctx, lease) })
}

// twoNodes runs a test on a simulated clock, with a node whose link to the store can be cut and a sound one.
func twoNodes(t *testing.T, test func(t *testing.T, link *flaky, a, b *idempotency.Middleware)) {
	synctest.Test(t, func(t *testing.T) {
		link := &flaky{Store: new(idempotency.MemoryStore)}
		test(t, link, newMiddleware(t, idempotency.Config{Store: link}), newMiddleware(t, idempotency.Config{Store: link.Store}))
	})
}

func TestUncertainClaimRunsNothingAndIsCleanedUp(t *testing.T) {
	twoNodes(t, func(t *testing.T, link *flaky, a, b *idempotency.Middleware) {
		handler := new(script)
		link.cut.Store(true)
		reply := retry(a.Leased(handler))
		requireProblem(t, reply, http.StatusServiceUnavailable, idempotency.CodeUnavailable)
		require.Equal(t, "1", reply.Header().Get("Retry-After"))
		time.Sleep(time.Minute)
		link.cut.Store(false)
		time.Sleep(time.Minute)
		require.Equal(t, "run 1", retry(b.Leased(handler)).Body.String())
	})
}

func TestAnswerIsStoredOnceTheStoreReturns(t *testing.T) {
	twoNodes(t, func(t *testing.T, link *flaky, a, b *idempotency.Middleware) {
		handler := &script{first: func(w http.ResponseWriter, _ *http.Request) {
			link.cut.Store(true)
			_, _ = io.WriteString(w, "charged")
		}}
		require.Equal(t, "charged", retry(a.Leased(handler)).Body.String())
		time.Sleep(time.Minute)
		requireProblem(t, retry(b.Leased(handler)), http.StatusConflict, idempotency.CodeOutcomeUnknown)
		link.cut.Store(false)
		time.Sleep(time.Minute)
		require.Equal(t, "charged", retry(b.Leased(handler)).Body.String())
	})
}

func TestLeaseIsRenewedUntilTheTimeoutEndsTheHandler(t *testing.T) {
	twoNodes(t, func(t *testing.T, _ *flaky, a, b *idempotency.Middleware) {
		handler := &script{first: func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			w.WriteHeader(http.StatusGatewayTimeout)
		}}
		go retry(a.Resumable(handler))
		time.Sleep(4 * time.Minute)
		requireProblem(t, retry(b.Resumable(handler)), http.StatusConflict, idempotency.CodeKeyInFlight)
		time.Sleep(time.Minute)
		require.Equal(t, "run 2", retry(b.Resumable(handler)).Body.String())
	})
}

func TestStalledOwnerIsStoppedAndGivesItsSuccessorsAnswer(t *testing.T) {
	twoNodes(t, func(t *testing.T, link *flaky, a, b *idempotency.Middleware) {
		downstream := make(chan string, 2)
		handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			downstream <- claimOf(r).DownstreamKey("charge")
			if claimOf(r).Resumed {
				_, _ = io.WriteString(w, "successor")
				return
			}
			link.cut.Store(true)
			<-r.Context().Done()
			assert.ErrorIs(t, r.Context().Err(), context.Canceled)
			_, _ = io.WriteString(w, "stale")
		})
		stalled := make(chan string)
		go func() { stalled <- retry(a.Resumable(handler)).Body.String() }()
		time.Sleep(time.Minute)
		require.Equal(t, "successor", retry(b.Resumable(handler)).Body.String())
		link.cut.Store(false)
		require.Equal(t, "successor", <-stalled)
		require.Equal(t, <-downstream, <-downstream)
	})
}

func TestRefusedResumeSaysNothingOfTheAttemptBefore(t *testing.T) {
	var resumed []bool
	statuses := []int{http.StatusInternalServerError, http.StatusTooManyRequests, http.StatusCreated}
	guarded := newMiddleware(t, idempotency.Config{}).Resumable(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(statuses[len(resumed)])
		resumed = append(resumed, claimOf(r).Resumed)
	}))
	for _, status := range statuses {
		require.Equal(t, status, retry(guarded).Code)
		requireProblem(t, send(guarded, request("k", "other")), http.StatusUnprocessableEntity, idempotency.CodeKeyReused)
	}
	require.Equal(t, []bool{false, true, true}, resumed)
}

func TestUnresolvedKeyOutlivesItsRetentionUntilReleased(t *testing.T) {
	twoNodes(t, func(t *testing.T, store *flaky, a, _ *idempotency.Middleware) {
		guarded := a.Leased(&script{first: func(http.ResponseWriter, *http.Request) { panic("bug") }})
		retry(guarded)
		time.Sleep(365 * 24 * time.Hour)
		refusal := retry(guarded)
		requireProblem(t, refusal, http.StatusConflict, idempotency.CodeOutcomeUnknown)
		for stuck, err := range store.Stuck(t.Context()) {
			require.NoError(t, err)
			require.Equal(t, "POST /orders k", stuck.Request)
			require.Contains(t, refusal.Body.String(), stuck.ID.String())
			_, err = store.ReleaseStuck(t.Context(), stuck.ID)
			require.NoError(t, err)
		}
		require.Equal(t, "run 2", retry(guarded).Body.String())
	})
}

// lagging is a way to a store on which a takeover arrives well after the read that led to it.
type lagging struct {
	idempotency.Store
	resumes atomic.Int32
	before  func()
}

func (l *lagging) Resume(ctx context.Context, lease idempotency.Lease, previous [16]byte) (bool, error) {
	l.resumes.Add(1)
	l.before()
	return l.Store.Resume(ctx, lease, previous)
}

func TestTakeoverOnAnOldReadReplaysTheAnswerThatCameInBetween(t *testing.T) {
	twoNodes(t, func(t *testing.T, link *flaky, a, _ *idempotency.Middleware) {
		finish, finished := make(chan struct{}), make(chan struct{})
		handler := &script{first: func(w http.ResponseWriter, _ *http.Request) {
			link.cut.Store(true)
			<-finish
			_, _ = io.WriteString(w, "first")
		}}
		go func() { retry(a.Resumable(handler)); close(finished) }()
		time.Sleep(time.Minute)

		late := &lagging{Store: link.Store, before: func() {
			link.cut.Store(false)
			close(finish)
			<-finished
		}}
		require.Equal(t, "first", retry(newMiddleware(t, idempotency.Config{Store: late}).Resumable(handler)).Body.String())
		require.EqualValues(t, 1, late.resumes.Load())
		require.EqualValues(t, 1, handler.runs.Load())
	})
}
