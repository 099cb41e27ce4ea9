// Package load sends HTTP requests over keep-alive connections and times the replies. It shares its cores with
// what it measures, so it writes requests by hand and allocates almost nothing.
package load

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel/semel/internal/tuning"
)

// Request is one HTTP request. A connection reuses it, so a Workload appends to Key[:0] and Body[:0].
type Request struct {
	Method string
	Path   string
	// APIKey is sent as a bearer token, and Key as Idempotency-Key, unless empty.
	APIKey string
	Key    []byte
	// Body is JSON.
	Body []byte
	// Serial is the workload's own mark.
	Serial int
}

// Reply is valid only during Workload.Counts.
type Reply struct {
	Status   int
	Replayed bool
	Body     []byte
}

// Workload makes requests and judges their replies. Every connection calls it at once.
type Workload interface {
	Next(*Request)
	// Counts reports whether the reply is one of those being measured.
	Counts(*Request, Reply) bool
}

// Plan says where load goes, and how much of it.
type Plan struct {
	// Addr is a loopback host and port.
	Addr        string
	Connections int
	// Duration is how long requests are started for.
	Duration time.Duration
	// Requests, if set, ends the run sooner.
	Requests int
	// Rate, in requests a second, makes the loop open: each request has a scheduled time, and its latency runs
	// from then even if no connection was free. At zero each connection sends as soon as it has a reply.
	Rate int
}

// catchUp is how long after its end an open loop still sends requests that are late.
const catchUp = 2 * time.Second

// retryAfter is what a 503 asks for. A closed loop obeys it, as a client would.
const retryAfter = time.Second

// Run carries out the plan and waits for every reply.
func Run(ctx context.Context, plan Plan, workload Workload) (Result, error) {
	if plan.Connections < 1 || plan.Duration <= 0 {
		return Result{}, errors.New("a load plan needs connections and a duration")
	}
	conns := make([]*conn, plan.Connections)
	for i := range conns {
		conns[i] = &conn{addr: plan.Addr}
		if err := conns[i].open(); err != nil {
			return Result{}, fmt.Errorf("open connection %d: %w", i+1, err)
		}
		defer conns[i].close()
	}

	defer tuning.WaitForTurn()()
	run := &run{plan: plan, workload: workload, start: time.Now(), result: Result{Statuses: map[int]int{}}}
	var senders sync.WaitGroup
	for _, conn := range conns {
		senders.Go(func() { run.send(ctx, conn) })
	}
	senders.Wait()
	run.result.finish(time.Since(run.start), run.scheduled())
	return run.result, ctx.Err()
}

type run struct {
	plan     Plan
	workload Workload
	start    time.Time
	taken    atomic.Int64

	recording sync.Mutex
	result    Result
}

// scheduled is the number of requests that an open loop owes.
func (r *run) scheduled() int {
	owed := int(r.plan.Duration.Seconds() * float64(r.plan.Rate))
	if r.plan.Requests > 0 {
		return min(owed, r.plan.Requests)
	}
	return owed
}

// nextDue takes a request, and returns when it should start, counted from the start of the run.
func (r *run) nextDue() (due time.Duration, ok bool) {
	n, now := int(r.taken.Add(1)-1), time.Since(r.start)
	if r.plan.Rate == 0 {
		return now, now < r.plan.Duration && (r.plan.Requests == 0 || n < r.plan.Requests)
	}
	return time.Duration(n) * time.Second / time.Duration(r.plan.Rate), n < r.scheduled() && now < r.plan.Duration+catchUp
}

func (r *run) send(ctx context.Context, conn *conn) {
	var request Request
	for ctx.Err() == nil {
		due, ok := r.nextDue()
		if !ok {
			return
		}
		time.Sleep(due - time.Since(r.start))
		r.workload.Next(&request)
		sent := time.Since(r.start)
		reply := conn.exchange(&request)
		answered := time.Since(r.start)
		counts := r.workload.Counts(&request, reply)

		r.recording.Lock()
		r.result.record(reply, counts, answered-due, answered-sent)
		r.recording.Unlock()
		if r.plan.Rate == 0 && reply.Status == http.StatusServiceUnavailable {
			time.Sleep(min(retryAfter, r.plan.Duration-answered))
		}
	}
}
