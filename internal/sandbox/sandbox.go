// Package sandbox is a stateful payment processor with faults, and the witness of what was really charged.
// One core stands behind its own protocol and behind a face for each vendor's.
package sandbox

import (
	"cmp"
	"context"
	"net/http"
	"runtime"
	"sync"
	"time"

	"github.com/semel/semel/internal/writeback"
)

// DefaultKeyRetention is how long the sandbox remembers an idempotency key unless told otherwise.
const DefaultKeyRetention = 24 * time.Hour

// HoldLifetime is how long the sandbox says that an authorization lasts.
const HoldLifetime = 7 * 24 * time.Hour

// Options are all optional.
type Options struct {
	// Dir holds the log. Without it the sandbox lives in memory only.
	Dir          string
	KeyRetention time.Duration
	// SlowBy is how long pm_slow takes: 5 s.
	SlowBy time.Duration
	// LateBy is how long after its caller hangs up a late call lands: 500 ms.
	LateBy time.Duration
	// DebitDelay is how long pm_bank_debit stays pending: 10 s.
	DebitDelay time.Duration
	// Control serves /control/, which needs no credentials and can make the sandbox post to any URL.
	Control bool
}

// Face names a wire protocol.
type Face string

// Each face sees only the payments made through it.
const (
	Native Face = "sandbox"
	Stripe Face = "stripe"
	Toss   Face = "toss"
	Adyen  Face = "adyen"
	Square Face = "square"
)

// Sandbox is safe for concurrent use.
type Sandbox struct {
	options Options
	// open ends at Close, and with it every wait.
	open       context.Context
	close      context.CancelFunc
	deliveries sync.WaitGroup

	mu          sync.Mutex
	log         *log
	payments    []*Payment
	byReference map[string]*Payment
	history     []event
	keys        keyStore
	faults      faultPlan
	webhooks    webhookState
}

// Open starts a sandbox with whatever state its directory holds.
func Open(options Options) (*Sandbox, error) {
	options.KeyRetention = cmp.Or(options.KeyRetention, DefaultKeyRetention)
	options.SlowBy = cmp.Or(options.SlowBy, 5*time.Second)
	options.LateBy = cmp.Or(options.LateBy, 500*time.Millisecond)
	options.DebitDelay = cmp.Or(options.DebitDelay, 10*time.Second)
	s := &Sandbox{options: options, byReference: map[string]*Payment{}, keys: newKeyStore(), faults: newFaultPlan()}
	var err error
	if s.log, err = openLog(options.Dir, s.restore); err != nil {
		return nil, err
	}
	s.open, s.close = context.WithCancel(context.Background())
	if options.Dir != "" {
		go writeback.Trickle(options.Dir, s.open.Done())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.payments {
		if p.Status == Pending {
			s.settleLater(p)
		}
	}
	return s, nil
}

// Close releases the directory and ends every held call. Later calls fail and change nothing.
func (s *Sandbox) Close() error {
	s.mu.Lock()
	err := s.log.close()
	s.mu.Unlock()
	s.close()
	s.deliveries.Wait()
	return err
}

// Handler serves every face, the buyer's pages and GET /effects. It works under http.StripPrefix.
func (s *Sandbox) Handler() http.Handler {
	mux := http.NewServeMux()
	s.routeNative(mux)
	s.routeVendors(mux)
	s.routePages(mux)
	s.routeStatements(mux)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	mux.HandleFunc("GET /effects", s.serveEffects)
	if s.options.Control {
		mux.Handle("/control/", s.controlHandler())
	}
	return mux
}

// tx is one change to at most one payment. It runs under the lock and is logged as one record.
type tx struct {
	*Sandbox
	now    time.Time
	record record
	// refusing makes the processor turn down whatever is asked.
	refusing bool
}

// update runs change under the lock, and returns once what it did is in the log.
func (s *Sandbox) update(change func(*tx) error) error {
	refusal := s.apply(change)
	// Other requests that are ready add their records first, so that one write serves them all.
	runtime.Gosched()
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.log.flush(), refusal)
}

func (s *Sandbox) apply(change func(*tx) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log.broken != nil {
		return s.log.broken
	}
	t := tx{Sandbox: s, now: time.Now()}
	refusal := change(&t)
	s.log.append(&t.record)
	s.history = append(s.history, t.record.Events...)
	s.announce(&t.record)
	return refusal
}

// witness takes the lock for a reader, who must see nothing that a kill could undo.
func (s *Sandbox) witness() {
	s.mu.Lock()
	_ = s.log.flush() // The change's own caller is told.
}

// restore applies one record of the log.
func (s *Sandbox) restore(r *record) {
	if p := r.Payment; p != nil {
		if int(p.Index) < len(s.payments) {
			*s.payments[p.Index] = *p
		} else {
			s.add(p)
		}
	}
	s.history = append(s.history, r.Events...)
	if r.ForgetKeys {
		s.keys.forgetAll()
	}
	if r.Key != nil {
		s.keys.put(r.Key.Digest, r.Key.Stored, time.Now().Add(-s.options.KeyRetention))
	}
	if r.Endpoint != nil {
		s.webhooks.register(*r.Endpoint)
	}
}

func (s *Sandbox) add(p *Payment) {
	s.payments = append(s.payments, p)
	if p.Reference != "" {
		s.byReference[p.Reference] = p
	}
}

// sleep waits for so long, and reports false if the sandbox closed first.
func (s *Sandbox) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.open.Done():
		return false
	}
}
