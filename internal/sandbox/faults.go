package sandbox

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// CallKind is what a request asks for.
type CallKind string

// CallAuthorize is a request that tries a payment method, with or without capture. CallPrepare makes a payment
// without trying one.
const (
	CallPrepare   CallKind = "prepare"
	CallAuthorize CallKind = "authorize"
	CallCapture   CallKind = "capture"
	CallVoid      CallKind = "void"
	CallRefund    CallKind = "refund"
	CallLookUp    CallKind = "look_up"
)

// Fault is one way for a call to go wrong.
type Fault string

const (
	// DropRequest closes the connection and does nothing.
	DropRequest Fault = "drop_request"
	// DropReply does the work and closes the connection.
	DropReply Fault = "drop_reply"
	// Late hangs until the caller gives up, and does the work Options.LateBy afterwards.
	Late Fault = "late"
	// Slow holds the key for Options.SlowBy, then does the work.
	Slow Fault = "slow"
	// Fail answers 500 and does nothing.
	Fail Fault = "fail"
	// FailAfter does the work and answers 500. Only Stripe's face stores a 500, so elsewhere the key is lost
	// too, and a resend does the work again.
	FailAfter Fault = "fail_after"
	// Throttle answers that calls are too frequent.
	Throttle Fault = "throttle"
	// Refuse declines the authorization, capture, void or refund.
	Refuse Fault = "refuse"
	// ForgetKey does the work and keeps no key. That breaks the processor's promise: a resend does it again.
	ForgetKey Fault = "forget_key"
	// HoldRequest stops the call before it arrives, until its trap is released.
	HoldRequest Fault = "hold_request"
	// HoldReply does the work and stops the reply, until its trap is released.
	HoldReply Fault = "hold_reply"
)

// randomFaults are those that need no trap.
var randomFaults = []Fault{DropRequest, DropReply, Late, Slow, Fail, FailAfter, Throttle, Refuse, ForgetKey}

// Faults apply to every call.
type Faults struct {
	Seed uint64 `json:"seed,omitzero"`
	// Rates gives each fault its share of calls, from 0 to 1.
	Rates     map[Fault]float64 `json:"rates,omitzero"`
	LatencyMs int               `json:"latency_ms,omitzero"`
}

// Rule gives chosen calls a fault. An empty Kind or OrderID matches any.
type Rule struct {
	Fault   Fault    `json:"fault"`
	Kind    CallKind `json:"kind,omitzero"`
	OrderID string   `json:"order_id,omitzero"`
	// Times is how many calls it catches: one if zero, and all until Release if negative.
	Times int `json:"times,omitzero"`
}

// Trap is a Rule in force.
type Trap struct {
	rule              Rule
	arrived, released chan struct{}
	arrive, release   func()
}

// Arrived is closed once a call is caught; under HoldReply, once its work is done.
func (t *Trap) Arrived() <-chan struct{} { return t.arrived }

// Release lets held calls go on, and ends the rule.
func (t *Trap) Release() { t.release() }

func (t *Trap) wait(open context.Context) {
	t.arrive()
	select {
	case <-t.released:
	case <-open.Done():
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

type faultPlan struct {
	Faults
	random *rand.Rand
	traps  []*Trap
	// tried holds the payments whose method has had its one fault.
	tried map[string]bool
	calls map[CallKind]int
}

func newFaultPlan() faultPlan { return faultPlan{tried: map[string]bool{}, calls: map[CallKind]int{}} }

// SetFaults replaces the random faults. The zero value heals the sandbox.
func (s *Sandbox) SetFaults(faults Faults) error {
	for fault, rate := range faults.Rates {
		if !slices.Contains(randomFaults, fault) || rate < 0 || rate > 1 {
			return fmt.Errorf("rates: %q must be one of %v, with a rate from 0 to 1", fault, randomFaults)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	faults.Rates = maps.Clone(faults.Rates)
	s.faults.Faults, s.faults.random = faults, rand.New(rand.NewPCG(faults.Seed, 0))
	return nil
}

// Inject puts a rule in force.
func (s *Sandbox) Inject(rule Rule) *Trap {
	if rule.Times == 0 {
		rule.Times = 1
	}
	trap := &Trap{rule: rule, arrived: make(chan struct{}), released: make(chan struct{})}
	trap.arrive = sync.OnceFunc(func() { close(trap.arrived) })
	trap.release = sync.OnceFunc(func() { close(trap.released) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.traps = append(s.faults.traps, trap)
	return trap
}

// Calls counts the requests of each kind that have reached the sandbox since it opened, replays included.
func (s *Sandbox) Calls() map[CallKind]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.faults.calls)
}

func (s *Sandbox) pickFault(x exchange) (Fault, *Trap, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	plan := &s.faults
	plan.calls[x.kind]++
	latency := time.Duration(plan.LatencyMs) * time.Millisecond
	if trap := s.catch(x); trap != nil {
		return trap.rule.Fault, trap, latency
	}
	if (x.method == MethodLate || x.method == MethodError) && !plan.tried[x.subject] {
		plan.tried[x.subject] = true
		if x.method == MethodLate {
			return Late, nil, latency
		}
		if p := s.find(x.subject); p != nil && p.Face == Stripe {
			return FailAfter, nil, latency // Stripe replays its 500 for ever, so the approval must come with it.
		}
		return Fail, nil, latency
	}
	if len(plan.Rates) > 0 {
		draw := plan.random.Float64()
		for _, fault := range randomFaults {
			if draw -= plan.Rates[fault]; draw < 0 {
				return fault, nil, latency
			}
		}
	}
	return "", nil, latency
}

// catch returns the first trap whose rule matches.
func (s *Sandbox) catch(x exchange) *Trap {
	s.faults.traps = slices.DeleteFunc(s.faults.traps, func(t *Trap) bool { return t.rule.Times == 0 || isClosed(t.released) })
	for _, trap := range s.faults.traps {
		if p := s.find(x.subject); p != nil && x.orderID == "" {
			x.orderID = p.OrderID
		}
		rule := &trap.rule
		if rule.Kind != "" && rule.Kind != x.kind || rule.OrderID != "" && rule.OrderID != x.orderID {
			continue
		}
		rule.Times--
		if rule.Fault != HoldReply {
			trap.arrive()
		}
		return trap
	}
	return nil
}
