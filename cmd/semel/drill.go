package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/drill"
)

func init() {
	register[drillCommand](groupRun, "drill", "Crash a throw-away installation under traffic, and count the charges at the processor.")
}

type drillCommand struct {
	Duration  time.Duration `default:"12s" help:"How long traffic and faults last. Settling and judging take about 15 s more."`
	Seed      *uint64       `placeholder:"N" help:"Decides the orders and the faults (default: a random one)."`
	Runs      int           `default:"1" help:"Run this many seeds in a row, and stop at the first that fails."`
	Processor []string      `placeholder:"KIND" help:"Adapters to drill: sandbox, stripe, toss, adyen or square (default: all)."`
	Clients   int           `default:"128" help:"Orders under way at once."`
	Patience  time.Duration `default:"150s" help:"How long nothing may move after the faults, before what is still open counts as a breach."`
	outputFlags
}

func (c *drillCommand) Run(ctx context.Context) error {
	if min(c.Duration, c.Patience) <= 0 || c.Runs < 1 || c.Clients < 1 || c.Clients > 2000 {
		return exitError{2, errors.New("--duration, --patience and --runs must be positive, and --clients from 1 to 2000")}
	}
	config := drill.Config{
		Seed: rand.Uint64N(1_000_000), Duration: c.Duration, Patience: c.Patience, Clients: c.Clients, Processors: drill.Processors(),
		Progress: func(line string) { fmt.Fprintln(os.Stderr, line) },
	}
	if c.Seed != nil {
		config.Seed = *c.Seed
	}
	if len(c.Processor) > 0 {
		config.Processors = slices.Compact(slices.Sorted(slices.Values(c.Processor)))
	}
	// The drill's own connections break with the database, which is no news.
	slog.SetDefault(slog.New(slog.DiscardHandler))
	total, err := drill.Run(ctx, config)
	for n := 1; n < c.Runs && err == nil && total.OK; n++ {
		config.Seed++
		var report *drill.Report
		if report, err = drill.Run(ctx, config); err == nil {
			total.Add(report)
		}
	}
	if err != nil {
		return exitError{2, fmt.Errorf("the drill reached no verdict: %w", err)}
	}
	if err := show(c.outputFlags, total, func(w io.Writer) { printDrill(w, total) }); err != nil || total.OK {
		return err
	}
	return exitError{status: 1}
}

func printDrill(w io.Writer, report *drill.Report) {
	fmt.Fprintln(w)
	for _, check := range report.Checks {
		if check.Broken == 0 {
			fmt.Fprintf(w, "ok\t%s\t%d %s\n", check.Name, check.Checked, check.Of)
			continue
		}
		fmt.Fprintf(w, "BROKEN\t%s\t%d times in %d %s\n", check.Name, check.Broken, check.Checked, check.Of)
		for _, example := range check.Examples {
			fmt.Fprintf(w, "\t\t%s\n", example)
		}
	}
	fmt.Fprintf(w, "\n%d requests and %d faults of %d kinds, on %s.\n", report.Requests, report.FaultCount(), len(report.Faults), strings.Join(report.Processors, ", "))
	if !report.Redis {
		fmt.Fprintln(w, "Redis is not installed, so it was left out.")
	}
	if report.OK {
		fmt.Fprintf(w, "Every invariant held (--seed %d --runs %d).\n", report.Seeds[0], len(report.Seeds))
	} else {
		fmt.Fprintf(w, "Seed %d failed. Its logs and the orders above are in %s.\n", report.Seeds[len(report.Seeds)-1], report.Records)
	}
}
