package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
)

// scenario is one table. Zero fields take the usual values.
type scenario struct {
	name, title string
	note        string
	plan        load.Plan
	rounds      int
	semelOnly   bool

	merchants        int
	keyTTL           time.Duration
	processorLatency time.Duration
	standby          bool

	run func(*trial, context.Context) error
}

var scenarios = []scenario{
	{name: "throughput", title: "New payments", run: (*trial).newPayments},
	{
		name: "fixed", title: "A fixed rate", semelOnly: true, rounds: 1, run: (*trial).fixedRate,
		plan: load.Plan{Rate: 5000, Duration: time.Minute, Connections: 1024},
		note: "Bytes are the growth of tables and indexes on disk, uncompacted; a payment's leave out its key, which expires.",
	},
	{name: "replays", title: "Replays", plan: load.Plan{Duration: 5 * time.Second}, run: (*trial).replays},
	{name: "lone", title: "A lone request", plan: load.Plan{Duration: 2 * time.Second, Connections: 1}, run: (*trial).lone},
	{name: "merchants", title: "1,000 merchants", merchants: 1000, run: (*trial).newPayments},
	{
		name: "slow", title: "A processor that takes 200 ms", processorLatency: 200 * time.Millisecond,
		plan: load.Plan{Connections: 2048}, run: (*trial).newPayments,
	},
	{
		name: "storm", title: "Half of all requests are duplicates", run: (*trial).storm,
		note: "A duplicate repeats one of the last 256 requests, and does not count.",
	},
	{
		name: "standby", title: "A synchronous standby", standby: true, run: (*trial).newPayments,
		note: "The standby shares the same cores and disk.",
	},
	{
		name: "overload", title: "Twice the load it can take", semelOnly: true, run: (*trial).overload,
		plan: load.Plan{Connections: 8192},
		note: "Requests are scheduled at twice the peak that the same server has just reached.",
	},
	{
		name: "snapshot", title: "A snapshot held open", semelOnly: true, rounds: 1, run: (*trial).heldSnapshot,
		plan: load.Plan{Rate: 2000, Duration: 15 * time.Minute, Connections: 1024},
	},
	{
		name: "soak", title: "A soak with keys kept for a minute", semelOnly: true, rounds: 1, run: (*trial).timeline,
		plan: load.Plan{Rate: 2000, Duration: 20 * time.Minute, Connections: 1024}, keyTTL: time.Minute,
	},
	{
		name: "subscriber", title: "Beside a webhook subscriber and pruning", semelOnly: true, run: (*trial).besideSubscriber,
		keyTTL: 2 * time.Second, note: "Keys are kept for 2 s.",
	},
	{
		name: "survey", title: "Routes, pages and commands", semelOnly: true, rounds: 1, run: (*trial).survey,
		plan: load.Plan{Duration: 500 * time.Millisecond, Connections: 1, Requests: 50},
		note: "Each is repeated for that long, 50 times at most.",
	},
}

func (s scenario) method() string {
	text := fmt.Sprintf("Connections: %d. Runs: %d of %v, medians shown.", s.plan.Connections, s.rounds, s.plan.Duration)
	if s.plan.Rate > 0 {
		text += fmt.Sprintf(" %s requests a second, with latency from each one's scheduled time.", report.Number(float64(s.plan.Rate)))
	}
	if s.note != "" {
		text += " " + s.note
	}
	return text
}

const paymentsHeading = "payments a second"

func (t *trial) newPayments(ctx context.Context) error {
	m, err := t.measure(ctx, t.scenario.plan, t.payments)
	t.record("", m.Speed(paymentsHeading), m.Cost())
	return err
}

func (t *trial) storm(ctx context.Context) error {
	t.payments.Duplicates = 0.5
	return t.newPayments(ctx)
}

func (t *trial) fixedRate(ctx context.Context) error {
	before, err := t.sizes(ctx)
	if err != nil {
		return err
	}
	m, err := t.measure(ctx, t.scenario.plan, t.payments)
	if err != nil {
		return err
	}
	after, err := t.sizes(ctx)
	made := float64(max(1, len(m.Counted)))
	t.record("", m.Speed(paymentsHeading), []report.Figure{
		{Name: "slowest ms", Value: m.Counted.Percentile(100)},
		{Name: "bytes per payment", Value: (after.payments - before.payments) / made},
		{Name: "bytes per live key", Value: (after.keys - before.keys) / made},
	}, m.Cost())
	return err
}

func (t *trial) replays(ctx context.Context) error {
	if _, err := t.flatOut(ctx, 2*time.Second); err != nil {
		return err
	}
	m, err := t.measure(ctx, t.scenario.plan, t.payments.Replays())
	t.record("", m.Speed("replays a second"), m.Cost())
	return err
}

func (t *trial) lone(ctx context.Context) error {
	m, err := t.measure(ctx, t.scenario.plan, t.payments)
	t.record("", m.Latency())
	return err
}

func (t *trial) overload(ctx context.Context) error {
	peak, err := t.flatOut(ctx, t.scenario.plan.Duration/2)
	if err != nil {
		return err
	}
	plan := t.scenario.plan
	plan.Rate = int(2 * peak.PerSecond())
	m, err := t.measure(ctx, plan, t.payments)
	t.record("", m.Speed(paymentsHeading), []report.Figure{
		{Name: "% of peak", Value: 100 * m.PerSecond() / peak.PerSecond()},
		{Name: "answered 202", Value: float64(m.Statuses[http.StatusAccepted])},
		{Name: "refused", Value: float64(len(m.Refused))},
		{Name: "refusal p99 ms", Value: m.Refused.Percentile(99)},
		{Name: "never sent", Value: float64(m.Unsent)},
	}, m.Cost())
	return err
}
