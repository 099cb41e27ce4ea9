// Package orchestrator moves sagas: it loads one, lets the rules decide, commits the decision, and only then calls a
// participant or the payment engine. Requests, the outbox and operators all go through the same few steps.
package orchestrator

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/outbox"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/telemetry"
)

// Job is the outbox kind of unfinished sagas. A saga's job has the saga's id.
const Job = "saga"

const (
	// A node drives this many sagas at once, and one merchant a quarter of them, so that its silent services hold
	// up nobody else. Past that, work waits in the outbox.
	mostDriven, mostDrivenPerMerchant = 4096, 1024
	// leaseMargin is for the commits on both sides of a call.
	leaseMargin = 3 * time.Second
)

var (
	eventsCommitted = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "semel_saga_events_total", Help: "Committed events of sagas.",
	}, []string{"type"})
	callSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "semel_saga_call_duration_seconds", Help: "Steps and compensations.", Buckets: telemetry.LatencyBuckets,
	}, []string{"type", "action", "outcome"})
)

// Renderer writes the responses that are stored under idempotency keys, by whoever ends the saga.
type Renderer interface {
	// Ended answers the request that made the saga, or one that canceled it.
	Ended(s *saga.Saga, canceler bool) idempotency.Response
	Refused(*saga.Refusal) idempotency.Response
}

// Config is an Orchestrator's settings.
type Config struct {
	Renderer Renderer
	// StepTimeout bounds one call. The lease follows from it.
	StepTimeout time.Duration
	// GiveUpAfter and ParkAfter are those of saga.Conditions.
	GiveUpAfter, ParkAfter time.Duration
	// Passive orchestrators, those of commands, call nobody and leave that to the nodes.
	Passive bool
}

// Orchestrator is safe for concurrent use.
type Orchestrator struct {
	store  *store.Store
	engine *engine.Engine
	egress *egress.Client
	worker *outbox.Worker
	config Config

	secrets  sync.Map // Merchant number to *signingSecrets.
	loads    sync.Map // Merchant number to *atomic.Int64.
	driven   atomic.Int64
	stopping atomic.Bool
}

// New returns an orchestrator, and registers its job with the worker.
func New(s *store.Store, payments *engine.Engine, client *egress.Client, worker *outbox.Worker, config Config) *Orchestrator {
	o := &Orchestrator{store: s, engine: payments, egress: client, worker: worker, config: config}
	worker.Register(outbox.Kind{Name: Job, Lease: o.lease(), Slots: mostDriven, Handle: o.takeOver})
	return o
}

func (o *Orchestrator) lease() time.Duration { return o.config.StepTimeout + leaseMargin }

// DrainAfter waits for ctx to end, then starts no more calls and waits until those under way are recorded.
// Whatever is left is safe in the outbox.
func (o *Orchestrator) DrainAfter(ctx context.Context) {
	<-ctx.Done()
	o.stopping.Store(true)
	for deadline := time.Now().Add(o.lease()); o.driven.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}

func (o *Orchestrator) loadOf(merchant int32) *atomic.Int64 {
	found, known := o.loads.Load(merchant)
	if !known {
		found, _ = o.loads.LoadOrStore(merchant, new(atomic.Int64))
	}
	load, _ := found.(*atomic.Int64)
	return load
}

func (o *Orchestrator) full(merchant int32) bool {
	return o.driven.Load() >= mostDriven || o.loadOf(merchant).Load() >= mostDrivenPerMerchant
}

// occupy counts a saga as driven until release is called.
func (o *Orchestrator) occupy(merchant int32) (release func()) {
	load := o.loadOf(merchant)
	load.Add(1)
	o.driven.Add(1)
	return func() {
		load.Add(-1)
		o.driven.Add(-1)
	}
}
