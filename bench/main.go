// Command bench measures Semel beside other ways of taking a payment exactly once, on one machine.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
)

type flags struct {
	Scenarios []string `arg:"" optional:"" enum:"${scenarios}" help:"Any of: ${enum}. The default is the first four."`
	Systems   []string `short:"s" default:"semel,semel-redis,textbook,river,dbos" help:"What to measure. Words after a name are Semel's environment or a baseline's flags: 'semel GOGC=200,river --pool=8'."`

	Duration    time.Duration `short:"d" help:"Of each run. Each scenario has its own default."`
	Rounds      int           `short:"r" help:"Interleaved rounds, whose medians are reported. Each scenario has its own default."`
	Connections int           `short:"c" help:"Each scenario has its own default."`
	Rate        int           `help:"Requests a second in the fixed-rate scenarios. Each has its own default."`
	Preload     int           `placeholder:"N" help:"Also measure semel-large, whose database holds N payments with live keys."`

	DataDir  string            `type:"path" help:"Keep PostgreSQL's files here, so that --preload fills them once."`
	Postgres map[string]string `placeholder:"NAME=VALUE" help:"Change a PostgreSQL setting."`
	Semel    string            `type:"existingfile" help:"Measure this program instead of building the tree."`
	Prepare  bool              `help:"Build and preload, but measure nothing."`

	JSON       string `type:"path" placeholder:"FILE" help:"Write every round's figures."`
	SVG        string `type:"path" placeholder:"FILE" help:"Draw the first scenario as a bar chart."`
	CPUProfile string `type:"path" placeholder:"FILE" help:"Write a CPU profile of Semel's last run; the program is .bin/semel."`
	SQLProfile bool   `help:"Print each run's costliest statements. Needs pg_stat_statements, which costs some speed."`
}

// bench is one invocation.
type bench struct {
	flags
	rig     *rig.Rig
	systems []system
	// baseline is the path of cmd/baseline.
	baseline string
}

func main() {
	// The generator needs less than a core, and a second scheduler thread would spin at the others' expense.
	runtime.GOMAXPROCS(1)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var b bench
	var names []string
	for _, scenario := range scenarios {
		names = append(names, scenario.name)
	}
	parser := kong.Parse(&b.flags, kong.Name("bench"), kong.Vars{"scenarios": strings.Join(names, ",")})
	if len(b.Scenarios) == 0 {
		b.Scenarios = names[:4]
	}
	parser.FatalIfErrorf(b.run(ctx))
}

func (b *bench) run(ctx context.Context) (err error) {
	if b.systems, err = parseSystems(b.Systems, b.Preload > 0); err != nil {
		return err
	}
	if slices.ContainsFunc(b.systems, func(s system) bool { return s.baseline != "" }) {
		if b.baseline, err = rig.Build(ctx, "bench/cmd/baseline"); err != nil {
			return err
		}
	}
	if b.rig, err = rig.Start(ctx, rig.Options{DataDir: b.DataDir, Semel: b.Semel, Settings: b.postgresSettings()}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.rig.Close()) }()
	if b.Preload > 0 {
		if err := b.preload(ctx); err != nil {
			return fmt.Errorf("preload: %w", err)
		}
	}
	if b.Prepare {
		return nil
	}

	if err := b.rig.BreakIn(ctx); err != nil {
		return err
	}

	var tables []*report.Table
	for _, name := range b.Scenarios {
		scenario := scenarios[slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })]
		table, err := b.play(ctx, scenario)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err := table.WriteMarkdown(os.Stdout); err != nil {
			return err
		}
		tables = append(tables, table)
	}
	return errors.Join(
		save(b.JSON, func(file *os.File) error {
			return json.MarshalWrite(file, tables, json.Deterministic(true), jsontext.Multiline(true))
		}),
		save(b.SVG, func(file *os.File) error { return tables[0].WriteSVG(file) }),
	)
}

// save does nothing without a path.
func save(path string, write func(*os.File) error) error {
	if path == "" {
		return nil
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// progress goes to standard error, so that standard output is only Markdown.
func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
