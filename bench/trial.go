package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
)

const (
	usualDuration    = 10 * time.Second
	usualRounds      = 3
	usualConnections = 256
	// warmUp opens pools, prepares statements and grows heaps.
	warmUp = time.Second
)

// trial is one system's turn in one round of a scenario, on a stage of its own.
type trial struct {
	*rig.Stage
	bench    *bench
	scenario scenario
	system   system
	table    *report.Table

	server        *rig.Process
	metricsAddr   string
	apiKeys       []string
	capturedQuery string
	payments      *load.Payments
}

// play runs a scenario's rounds. Each round starts with a different system, so that none always goes first.
func (b *bench) play(ctx context.Context, s scenario) (*report.Table, error) {
	s.plan.Duration = cmp.Or(b.Duration, s.plan.Duration, usualDuration)
	s.plan.Connections = cmp.Or(b.Connections, s.plan.Connections, usualConnections)
	s.rounds, s.merchants = cmp.Or(b.Rounds, s.rounds, usualRounds), cmp.Or(s.merchants, 1)
	if s.plan.Rate > 0 {
		s.plan.Rate = cmp.Or(b.Rate, s.plan.Rate)
	}
	systems := slices.DeleteFunc(slices.Clone(b.systems), func(system system) bool { return s.semelOnly && system.baseline != "" })
	if len(systems) == 0 {
		return nil, errors.New("this scenario measures only Semel, which --systems leaves out")
	}

	table := &report.Table{Title: s.title, Method: s.method()}
	rounds := func() error {
		for round := range s.rounds {
			for turn := range systems {
				t := &trial{bench: b, scenario: s, system: systems[(round+turn)%len(systems)], table: table}
				if err := t.run(ctx); err != nil {
					return fmt.Errorf("%s: %w", t.system.label, err)
				}
			}
		}
		return nil
	}
	var err error
	if s.standby {
		err = b.rig.WithStandby(ctx, rounds)
	} else {
		err = rounds()
	}
	table.Method += ratios(table, systems)
	return table, err
}

// ratios compares each Semel with the best baseline, where a table counts something a second.
func ratios(table *report.Table, systems []system) string {
	if len(table.Columns) == 0 || !strings.HasSuffix(table.Columns[0], "a second") {
		return ""
	}
	rates, best := map[string]float64{}, ""
	for _, s := range systems {
		if row := table.Row(s.label); row != nil {
			rates[s.label] = row.Median(table.Columns[0])
		}
		if s.baseline != "" && rates[s.label] > rates[best] {
			best = s.label
		}
	}
	var text string
	for _, s := range systems {
		if s.baseline == "" && best != "" {
			text += fmt.Sprintf(" %s: %.2f times the best baseline, %s.", s.label, rates[s.label]/rates[best], best)
		}
	}
	return text
}

func (t *trial) run(ctx context.Context) (err error) {
	setup := rig.Setup{Redis: t.system.redis, ProcessorLatency: t.scenario.processorLatency}
	if t.system.large {
		setup.Kept = largeDatabase
	}
	if t.Stage, err = t.bench.rig.NewStage(ctx, setup); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.Close()) }()
	if err := t.launch(ctx); err != nil {
		return err
	}
	t.payments = load.NewPayments(t.apiKeys...)
	if _, err := t.flatOut(ctx, warmUp); err != nil {
		return err
	}
	run := t.scenario.run
	if t.bench.SQLProfile {
		run = (*trial).runProfilingSQL
	}
	if err := run(t, ctx); err != nil {
		return err
	}
	return t.Check(ctx, t.payments, t.capturedQuery)
}

// flatOut makes payments as fast as the server takes them, outside any measurement.
func (t *trial) flatOut(ctx context.Context, span time.Duration) (load.Result, error) {
	result, err := load.Run(ctx, load.Plan{Addr: t.server.Addr, Connections: usualConnections, Duration: span}, t.payments)
	if err == nil && len(result.Counted) == 0 {
		err = fmt.Errorf("no payment was captured: %s\n%s", result.Surprise, t.server.LogTail())
	}
	return result, err
}

// measure runs a plan against the trial's server, taking a profile if one was asked for.
func (t *trial) measure(ctx context.Context, plan load.Plan, workload load.Workload) (rig.Measurement, error) {
	var profiling errgroup.Group
	if t.metricsAddr != "" {
		profiling.Go(func() error { return rig.SaveProfile(ctx, t.metricsAddr, plan.Duration, t.bench.CPUProfile) })
	}
	plan.Addr = t.server.Addr
	m, err := t.Measure(ctx, plan, workload)
	progress("%s, %s: %s a second, statuses %v %s", t.scenario.name, t.system.label, report.Number(m.PerSecond()), m.Statuses, m.Surprise)
	return m, errors.Join(err, profiling.Wait())
}

// record adds to the system's row, or to a row named for a part of the trial.
func (t *trial) record(part string, figures ...[]report.Figure) {
	name := t.system.label
	if part != "" {
		name += ": " + part
	}
	t.table.Add(name, slices.Concat(figures...)...)
}
