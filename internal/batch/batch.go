// Package batch lets concurrent callers share one round trip. A worker takes whatever is queued, with no timer:
// a lone call waits for nothing, and batches grow with load.
package batch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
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
	done  chan struct{}
}

// Limits bound a Queue.
type Limits struct {
	Workers int // Batches that run at once.
	Batch   int // Calls in one batch.
	Queued  int // Calls that wait; more are refused at once.
}

// Queue groups calls into batches.
type Queue[In, Out any] struct {
	calls   chan *Call[In, Out]
	closing sync.RWMutex
	closed  bool
	workers sync.WaitGroup
}

// New starts the workers. Each passes its batches to run, which must bound its own time.
func New[In, Out any](limits Limits, run func([]*Call[In, Out])) *Queue[In, Out] {
	q := &Queue[In, Out]{calls: make(chan *Call[In, Out], limits.Queued)}
	for range limits.Workers {
		q.workers.Go(func() { q.work(limits.Batch, run) })
	}
	return q
}

// Do queues a call and waits for its result.
func (q *Queue[In, Out]) Do(ctx context.Context, in In) (Out, error) {
	var none Out
	call := &Call[In, Out]{In: in, done: make(chan struct{})}
	if err := q.enqueue(call); err != nil {
		return none, err
	}
	select {
	case <-call.done:
		return call.Out, call.Err
	case <-ctx.Done():
		if call.taken.CompareAndSwap(false, true) {
			return none, fmt.Errorf("%w: %w", ErrNotRun, ctx.Err())
		}
		return none, fmt.Errorf("%w: %w", ErrUnfinished, ctx.Err())
	}
}

// Send queues a call whose result nobody waits for.
func (q *Queue[In, Out]) Send(in In) error { return q.enqueue(&Call[In, Out]{In: in}) }

// Len is the number of calls that wait for a worker.
func (q *Queue[In, Out]) Len() int { return len(q.calls) }

// Close refuses new calls and returns once the queued ones have run.
func (q *Queue[In, Out]) Close() {
	q.closing.Lock()
	if !q.closed {
		q.closed = true
		close(q.calls)
	}
	q.closing.Unlock()
	q.workers.Wait()
}

func (q *Queue[In, Out]) enqueue(call *Call[In, Out]) error {
	q.closing.RLock()
	defer q.closing.RUnlock()
	if q.closed {
		return fmt.Errorf("%w: shutting down", ErrNotRun)
	}
	select {
	case q.calls <- call:
		return nil
	default:
		return fmt.Errorf("%w: the queue is full", ErrNotRun)
	}
}

func (q *Queue[In, Out]) work(size int, run func([]*Call[In, Out])) {
	calls := make([]*Call[In, Out], 0, size)
	for first := range q.calls {
		for call := first; call != nil; call = q.poll(len(calls) < size) {
			if call.taken.CompareAndSwap(false, true) {
				calls = append(calls, call)
			}
		}
		if len(calls) > 0 {
			run(calls)
		}
		for _, call := range calls {
			if call.done != nil {
				close(call.done)
			}
		}
		clear(calls)
		calls = calls[:0]
	}
}

// poll returns a call that is already queued, if there is one and the batch has room.
func (q *Queue[In, Out]) poll(room bool) *Call[In, Out] {
	if !room {
		return nil
	}
	select {
	case call := <-q.calls:
		return call
	default:
		return nil
	}
}

// Fail gives every call of a batch the same error.
func Fail[In, Out any](calls []*Call[In, Out], err error) {
	for _, call := range calls {
		call.Err = err
	}
}
