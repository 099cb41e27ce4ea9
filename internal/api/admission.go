package api

import (
	"net/http"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/store"
)

const (
	// A node serves this many requests at once, and one merchant this many of them. More get 503.
	mostInFlight, mostInFlightPerMerchant = 6144, 4096
	// A burst may put mostBusy requests to work. Under lasting overload a long queue only adds delay and cools the
	// caches, so until calmAfter has passed without a refusal the limit is mostBusyOverloaded.
	mostBusy, mostBusyOverloaded, calmAfter = 1536, 512, 250 * time.Millisecond
	// A longer wait for the CPU means that it has a queue.
	longestTurn = 2 * time.Millisecond
)

var (
	tooMany    = problem.New(http.StatusServiceUnavailable, idempotency.CodeUnavailable, "Too many requests are in flight. Retry with the same key.")
	overloaded = renderProblem(&apiProblem{Problem: *tooMany}, true)
)

// pressure is what an arriving request finds.
type pressure struct {
	// busy counts the requests that are not waiting for a processor.
	busy, queuedCommits int64
	turn, sinceRefusal  time.Duration
}

// overloaded needs a queue as well as a crowd: requests that only wait, as in a long poll, cost nothing.
func (p pressure) overloaded() bool {
	limit := int64(mostBusy)
	if p.sinceRefusal < calmAfter {
		limit = mostBusyOverloaded
	}
	return p.busy > limit && (p.turn > longestTurn || p.queuedCommits > limit/2)
}

// congested reports whether the node should refuse a request, as cheaply as it can, so as to serve the others.
func (s *Server) congested(arrived time.Time) bool {
	if s.inFlight.Load() >= mostInFlight {
		return true
	}
	// Letting everybody else go first measures the queue for the CPU. It also means that a burst of requests is
	// read first, and then handled together with warm caches.
	runtime.Gosched()
	now := time.Now()
	refuse := pressure{
		busy: s.inFlight.Load() - s.Engine.Calling(), queuedCommits: int64(s.Store.QueuedCommits()),
		turn: now.Sub(arrived), sinceRefusal: now.Sub(time.Unix(0, s.refusedAt.Load())).Abs(),
	}.overloaded()
	if refuse {
		s.refusedAt.Store(now.UnixNano())
	}
	return refuse
}

// merchantLoad is what one merchant asks of this node.
type merchantLoad struct {
	inFlight  atomic.Int64
	rateLimit int
	limiter   *rate.Limiter
}

func (s *Server) loadOf(merchant *store.Merchant) *merchantLoad {
	found, _ := s.loads.Load(merchant.Number)
	load, _ := found.(*merchantLoad)
	if load == nil || load.rateLimit != merchant.RateLimit {
		load = &merchantLoad{rateLimit: merchant.RateLimit, limiter: rate.NewLimiter(rate.Limit(merchant.RateLimit), merchant.RateLimit)}
		s.loads.Store(merchant.Number, load)
	}
	return load
}

func (c *call) turnAway(ofMerchant int64, load *merchantLoad) *problem.Problem {
	switch {
	case c.apiKey.ReadOnly && c.route.method != http.MethodGet:
		return problem.New(http.StatusForbidden, "forbidden", "This API key is read-only.")
	case load.rateLimit > 0 && !load.limiter.Allow():
		return problem.New(http.StatusTooManyRequests, "rate_limited", "The merchant's limit is "+strconv.Itoa(load.rateLimit)+" requests a second. Retry with the same key.")
	case ofMerchant > mostInFlightPerMerchant:
		return tooMany
	}
	return nil
}
