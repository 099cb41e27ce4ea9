// Package engine moves payments: it loads one, lets the rules decide, commits the decision, and only then calls the
// processor. Requests, the outbox, webhooks and operators all go through the same few steps.
package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/outbox"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/store"
)

const (
	// mostDriven bounds the goroutines that call processors for requests. Past it, work waits in the outbox.
	mostDriven = 8192
	// watchTimeouts is an abandoned payment's watch window, in processor timeouts.
	watchTimeouts = 10
)

// Renderer writes the responses that are stored under idempotency keys. Whoever decides an operation stores its
// answer, so the outbox needs one as much as a request does.
type Renderer interface {
	// Decided answers the request that made operation n.
	Decided(p *payment.Payment, n int) idempotency.Response
	Refused(*payment.Refusal) idempotency.Response
}

// Config is what an Engine needs besides the store.
type Config struct {
	Renderer Renderer
	// ProcessorTimeout bounds one call. The lease and the watch window follow from it.
	ProcessorTimeout time.Duration
	// PublicURL is where browsers and processors reach Semel.
	PublicURL string
	// SandboxURL is where Semel reaches the sandbox, and SandboxPublicURL where browsers do, if that differs.
	SandboxURL, SandboxPublicURL string
	// Passive engines, those of commands, call no processor and leave that to the nodes.
	Passive bool
}

// Engine is safe for concurrent use.
type Engine struct {
	// Unconfirmed may add to the commit of a success that could not be looked up after a restore or a promotion.
	Unconfirmed func(*store.Change, *store.Merchant, *payment.Payment)

	store    *store.Store
	config   Config
	worker   *outbox.Worker
	accounts sync.Map // Number to *Account.

	drivers  goroutines
	calling  atomic.Int64
	driven   atomic.Int64
	stopping atomic.Bool
}

// New returns an engine, and registers its jobs with the worker.
func New(s *store.Store, worker *outbox.Worker, config Config) *Engine {
	e := &Engine{store: s, config: config, worker: worker}
	worker.Register(outbox.Kind{Name: store.PaymentJob, Lease: e.lease(), Slots: 2048, Handle: e.takeOver})
	worker.Register(outbox.Kind{Name: noticeJob, Lease: e.lease(), Slots: 512, Handle: e.applyNotice})
	return e
}

// lease outlasts one call and the commits on both sides of it, so that a live owner keeps its payment.
func (e *Engine) lease() time.Duration { return e.config.ProcessorTimeout + 3*time.Second }

// Calling counts the calls that are at processors now.
func (e *Engine) Calling() int64 { return e.calling.Load() }

// Drain starts no more calls, and waits until those under way are recorded or ctx ends. Whatever is left is
// safe in the outbox.
func (e *Engine) Drain(ctx context.Context) {
	e.stopping.Store(true)
	defer e.drivers.stop()
	for e.driven.Load() > 0 && backoff.Sleep(ctx, 10*time.Millisecond) {
	}
}
