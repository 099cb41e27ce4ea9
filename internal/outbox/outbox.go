// Package outbox runs the jobs whose time has come, or whose owner's lease has run out. Every node runs one
// Worker, and they are equal.
package outbox

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/telemetry"
)

const (
	pollEvery = 100 * time.Millisecond
	// A claim looks back only this far past the last one, for rows that committed late.
	lookBack = 2 * time.Second
	// A sweep looks at the whole index. It gets at most a fiftieth of the time, however slow an old snapshot makes it.
	sweepEvery, sweepShare = 5 * time.Second, 50
	mostPerClaim           = 256
	claimWait              = 30 * time.Second
)

// Kind is one sort of job. Each has slots of its own, so that a stuck kind holds up no other.
type Kind struct {
	Name string
	// Lease is how long a job is its handler's before another node may take it.
	Lease time.Duration
	Slots int
	// Handle does the job, and commits a store.JobWrite that finishes, reschedules or parks it. If it commits none,
	// the job runs again when its lease ends. ctx ends when the node stops.
	Handle func(ctx context.Context, job store.Job) error
}

type kind struct {
	Kind
	running  atomic.Int64
	dueAfter time.Time
}

// Worker claims and runs jobs.
type Worker struct {
	store    *store.Store
	kinds    map[string]*kind
	periodic []store.JobWrite
	wake     chan struct{}
	jobs     sync.WaitGroup
}

// New returns a worker with no kinds.
func New(s *store.Store) *Worker {
	return &Worker{store: s, kinds: map[string]*kind{}, wake: make(chan struct{}, 1)}
}

// Register adds a kind. Call it before Run.
func (w *Worker) Register(k Kind) { w.kinds[k.Name] = &kind{Kind: k} }

// Every has one node at a time run work, with interval between the end of one run and the start of the next.
// work's ctx ends after limit, when another node may start it again. Call it before Run.
func (w *Worker) Every(name string, interval, limit time.Duration, work func(context.Context) error) {
	w.periodic = append(w.periodic, store.Job{ID: id.Named(name), Kind: name}.Add(0))
	w.Register(Kind{Name: name, Lease: limit, Slots: 1, Handle: func(ctx context.Context, job store.Job) error {
		limited, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		err, wait := work(limited), interval
		if ctx.Err() != nil {
			err, wait = nil, 0
		}
		return errors.Join(err, w.store.Commit(&store.Change{Jobs: []store.JobWrite{job.Later(wait)}}))
	}})
}

// Kinds names the registered kinds.
func (w *Worker) Kinds() (names []string) {
	for name := range w.kinds {
		names = append(names, name)
	}
	return names
}

// Wake makes the worker look now, for a job that was just committed as due.
func (w *Worker) Wake() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Run works until ctx ends, and then waits for the running jobs.
func (w *Worker) Run(ctx context.Context) {
	defer w.jobs.Wait()
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	var nextSweep time.Time
	for {
		started := time.Now()
		sweep := started.After(nextSweep)
		if err := w.claim(ctx, sweep); err != nil && ctx.Err() == nil && w.store.Reachable() {
			slog.Warn("cannot claim outbox jobs", "error", err)
		}
		if sweep {
			nextSweep = started.Add(max(sweepEvery, sweepShare*time.Since(started)))
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-w.wake:
		}
	}
}

func (w *Worker) claim(ctx context.Context, sweep bool) error {
	if len(w.periodic) > 0 {
		if err := w.store.Commit(&store.Change{Jobs: w.periodic}); err != nil {
			return err
		}
		w.periodic = nil
	}
	var demands []store.Demand
	for _, k := range w.kinds {
		if sweep {
			k.dueAfter = time.Time{}
		}
		if free := k.Slots - int(k.running.Load()); free > 0 {
			demands = append(demands, store.Demand{Kind: k.Name, Most: min(free, mostPerClaim), Lease: k.Lease, DueAfter: k.dueAfter})
		}
	}
	// A claim that has begun is finished, or its jobs would sit out a lease.
	claimCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimWait)
	defer cancel()
	jobs, now, err := w.store.ClaimJobs(claimCtx, demands)
	if err != nil {
		return err
	}
	claimed := map[string]int{}
	for _, job := range jobs {
		claimed[job.Kind]++
	}
	backlogged := map[string]bool{}
	for _, demand := range demands {
		if backlogged[demand.Kind] = claimed[demand.Kind] == demand.Most; !backlogged[demand.Kind] {
			w.kinds[demand.Kind].dueAfter = now.Add(-lookBack)
		} else if demand.Most == mostPerClaim {
			w.Wake()
		}
	}
	for _, job := range jobs {
		k := w.kinds[job.Kind]
		k.running.Add(1)
		w.jobs.Go(func() {
			w.run(ctx, k, job)
			// With a backlog, refill once half of the slots are free.
			if k.running.Add(-1) <= int64(k.Slots/2) && backlogged[job.Kind] {
				w.Wake()
			}
		})
	}
	return nil
}

func (w *Worker) run(ctx context.Context, k *kind, job store.Job) {
	ctx, span := telemetry.Tracer.Start(telemetry.ResumeTrace(ctx, job.Trace), "outbox "+job.Kind)
	defer span.End()
	result := "error"
	defer func() {
		// One job that cannot be handled must not stop every node in turn.
		if cause := recover(); cause != nil {
			slog.Error("outbox job panicked", "kind", job.Kind, "panic", cause, "stack", string(debug.Stack()))
		}
		telemetry.JobsRun.WithLabelValues(job.Kind, result).Inc()
	}()
	switch err := k.Handle(ctx, job); {
	case err == nil:
		result = "ok"
	case errors.Is(err, store.ErrFenced):
		result = "fenced"
	case ctx.Err() == nil:
		span.RecordError(err)
		slog.Warn("outbox job failed and will run again", "kind", job.Kind, "error", err)
	}
}
