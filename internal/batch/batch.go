// Package batch lets concurrent callers share one round trip. A worker takes whatever is queued, with no delay:
// a lone call waits for nothing, and batches grow with load.
package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

var (
	// ErrNotRun means that the call never reached a worker: the queue was full or closed, or the caller gave up first.
	ErrNotRun = errors.New("not attempted")
	// ErrUnfinished means that the caller gave up while a worker held its call, which may still take effect.
	ErrUnfinished = errors.New("still running")
)

// Call is one caller's part of a batch. The batch's function sets Out or Err.
type Call[In, Out any] struct {
	In  In
	Out Out
	Err error

	taken atomic.Bool
}

// Limits bound a Queue.
type Limits struct {
	Workers int // Batches that run at once.
	Batch   int // Calls in one batch.
	Queued  int // Calls that wait; more are refused at once.
	// Wait, if set, ends a caller's wait after between nine tenths and all of it.
	Wait time.Duration
}

// Queue groups calls into batches.
type Queue[In, Out any] struct {
	limits  Limits
	groups  chan *group[In, Out]
	queued  atomic.Int64
	workers sync.WaitGroup

	mu sync.Mutex
	// filling is the last of groups, while calls may join it.
	filling *group[In, Out]
	closed  bool
}

// group is the calls of one batch. They share one channel and one timer.
type group[In, Out any] struct {
	calls  []*Call[In, Out]
	opened time.Time
	timer  *time.Timer

	ending sync.Once
	ended  chan struct{}
	// overdue is set before ended closes, if the batch had not finished.
	overdue error
}

func (g *group[In, Out]) end(overdue error) {
	g.ending.Do(func() {
		g.overdue = overdue
		close(g.ended)
	})
}

// New starts the workers. Each passes its batches to run, which must bound its own time.
func New[In, Out any](limits Limits, run func([]*Call[In, Out])) *Queue[In, Out] {
	q := &Queue[In, Out]{limits: limits, groups: make(chan *group[In, Out], limits.Queued)}
	for range limits.Workers {
		q.workers.Go(func() { q.work(run) })
	}
	return q
}

// Do queues a call and waits for its result.
func (q *Queue[In, Out]) Do(ctx context.Context, in In) (Out, error) {
	var none Out
	call := &Call[In, Out]{In: in}
	g, err := q.enqueue(call)
	if err != nil {
		return none, err
	}
	select {
	case <-g.ended:
		if err = g.overdue; err == nil {
			return call.Out, call.Err
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	if call.taken.CompareAndSwap(false, true) {
		return none, fmt.Errorf("%w: %w", ErrNotRun, err)
	}
	return none, fmt.Errorf("%w: %w", ErrUnfinished, err)
}

// Send queues a call whose result nobody waits for.
func (q *Queue[In, Out]) Send(in In) error {
	_, err := q.enqueue(&Call[In, Out]{In: in})
	return err
}

// Len is the number of calls that wait for a worker.
func (q *Queue[In, Out]) Len() int { return int(q.queued.Load()) }

// Close refuses new calls and returns once the queued ones have run.
func (q *Queue[In, Out]) Close() {
	q.mu.Lock()
	if !q.closed {
		q.closed = true
		close(q.groups)
	}
	q.mu.Unlock()
	q.workers.Wait()
}

func (q *Queue[In, Out]) enqueue(call *Call[In, Out]) (*group[In, Out], error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return nil, fmt.Errorf("%w: shutting down", ErrNotRun)
	case q.Len() >= q.limits.Queued:
		return nil, fmt.Errorf("%w: the queue is full", ErrNotRun)
	}
	g, wait := q.filling, q.limits.Wait
	if g == nil || len(g.calls) == q.limits.Batch || wait > 0 && time.Since(g.opened) > wait/10 {
		g = q.open()
	}
	g.calls = append(g.calls, call)
	q.queued.Add(1)
	return g, nil
}

func (q *Queue[In, Out]) open() *group[In, Out] {
	g := &group[In, Out]{opened: time.Now(), ended: make(chan struct{})}
	if q.limits.Wait > 0 {
		g.timer = time.AfterFunc(q.limits.Wait, func() { g.end(context.DeadlineExceeded) })
	}
	q.filling = g
	q.groups <- g // It has room, since no group is empty.
	return g
}

func (q *Queue[In, Out]) work(run func([]*Call[In, Out])) {
	for g := range q.groups {
		q.mu.Lock()
		if q.filling == g {
			q.filling = nil
		}
		q.mu.Unlock()
		q.queued.Add(-int64(len(g.calls)))
		calls := slices.DeleteFunc(g.calls, func(call *Call[In, Out]) bool { return call.taken.Swap(true) })
		if len(calls) > 0 {
			run(calls)
		}
		g.end(nil)
		if g.timer != nil {
			g.timer.Stop()
		}
	}
}

// Fail gives every call of a batch the same error.
func Fail[In, Out any](calls []*Call[In, Out], err error) {
	for _, call := range calls {
		call.Err = err
	}
}
