// Command idempotency measures the idempotency package and semel proxy beside Fiber's idempotency middleware on
// Redis, which is not durable and compares no fingerprint.
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
)

func main() {
	var commands struct {
		Measure measureCommand `cmd:"" default:"withargs" help:"Run the comparison."`
		Serve   serveCommand   `cmd:"" hidden:""`
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	parser := kong.Parse(&commands, kong.BindTo(ctx, (*context.Context)(nil)))
	parser.FatalIfErrorf(parser.Run())
}

type measureCommand struct {
	Scenarios   []string      `arg:"" optional:"" default:"keys,lone,large-request,large-reply" enum:"keys,lone,large-request,large-reply"`
	Systems     []string      `short:"s" default:"fiber,postgres,postgres+redis,proxy,bare" enum:"fiber,postgres,postgres+redis,proxy,bare" help:"Any of: ${enum}. The proxy stands in front of bare, which has no middleware."`
	Duration    time.Duration `short:"d" default:"3s" help:"Of each run."`
	Rounds      int           `short:"r" default:"3" help:"Interleaved rounds, whose medians are reported."`
	Connections int           `short:"c" default:"256" help:"In the scenario keys."`
	FiberPool   int           `default:"256" help:"Fiber's connections to Redis."`
	CPUProfile  string        `type:"path" placeholder:"FILE" help:"Write a CPU profile of the last run of new keys, on a postgres system."`

	rig  *rig.Rig
	self string
}

// scenario sends new keys, and then replays them.
type scenario struct {
	title       string
	connections int
	path        string
	body        []byte
}

func (c *measureCommand) Run(ctx context.Context) (err error) {
	runtime.GOMAXPROCS(1) // A second scheduler thread would spin at the expense of what is measured.
	if c.self, err = os.Executable(); err != nil {
		return err
	}
	if c.rig, err = rig.Start(ctx, rig.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.rig.Close()) }()
	scenarios := map[string]scenario{
		"keys":          {"Small requests", c.Connections, smallReplyPath, smallBody},
		"lone":          {"A lone request", 1, smallReplyPath, smallBody},
		"large-request": {"A lone request of 1 MB of JSON", 1, smallReplyPath, largeBody()},
		"large-reply":   {"A lone request with a reply of 1 MB", 1, largeReplyPath, smallBody},
	}
	for _, name := range c.Scenarios {
		s := scenarios[name]
		table := &report.Table{Title: s.title, Method: fmt.Sprintf(
			"Connections: %d. New keys for %s, then replays of them for as long; medians of %d interleaved rounds.", s.connections, c.Duration, c.Rounds)}
		for range c.Rounds {
			for _, system := range c.Systems {
				figures, err := c.play(ctx, s, system)
				if err != nil {
					return fmt.Errorf("%s on %s: %w", name, system, err)
				}
				table.Add(system, figures...)
			}
		}
		if err := table.WriteMarkdown(os.Stdout); err != nil {
			return err
		}
	}
	return nil
}

func (c *measureCommand) start(ctx context.Context, stage *rig.Stage, system string) (*rig.Process, error) {
	kind := map[string]string{"fiber": "fiber", "postgres": "leased", "postgres+redis": "leased", "proxy": "bare", "bare": "bare"}[system]
	name := rig.Server
	if system == "proxy" {
		name = "upstream"
	}
	// Both middlewares get the same relief from collecting a tiny heap.
	server, err := stage.Launch(ctx, name, append(stage.Env(), "GOGC=400"), c.self, "serve", kind, "--listen={addr}", "--fiber-pool="+strconv.Itoa(c.FiberPool))
	if err != nil || system != "proxy" {
		return server, err
	}
	return stage.Launch(ctx, rig.Server, stage.Env(), c.rig.Semel, "proxy", "--listen={addr}", "--upstream="+server.URL())
}

func (c *measureCommand) play(ctx context.Context, s scenario, system string) (figures []report.Figure, err error) {
	stage, err := c.rig.NewStage(ctx, rig.Setup{Redis: system == "fiber" || system == "postgres+redis"})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stage.Close()) }()
	server, err := c.start(ctx, stage, system)
	if err != nil {
		return nil, err
	}
	fresh := &keys{path: s.path, body: s.body, seed: rand.Uint64()}
	plan := load.Plan{Addr: server.Addr, Connections: s.connections, Duration: c.Duration / 10}
	if _, err := load.Run(ctx, plan, fresh); err != nil { // Opens connections and makes plans.
		return nil, err
	}
	plan.Duration = c.Duration
	profiled := make(chan error, 1)
	if c.CPUProfile != "" && strings.HasPrefix(system, "postgres") {
		go func() { profiled <- rig.SaveProfile(ctx, server.Addr, c.Duration, c.CPUProfile) }()
	} else {
		profiled <- nil
	}
	for _, phase := range []struct {
		name     string
		workload load.Workload
	}{{"New", fresh}, {"Replay", replays{fresh}}} {
		m, err := stage.Measure(ctx, plan, phase.workload)
		if err != nil {
			return nil, err
		}
		if m.Missed() > 0 {
			return nil, fmt.Errorf("%d requests failed: %s", m.Missed(), m.Surprise)
		}
		fmt.Fprintln(os.Stderr, system, phase.name, report.Number(m.PerSecond()), m.Cost())
		figures = append(figures, report.Figure{Name: phase.name + "/s", Value: m.PerSecond()},
			report.Figure{Name: phase.name + " p50 ms", Value: m.Counted.Percentile(50)},
			report.Figure{Name: phase.name + " p99 ms", Value: m.Counted.Percentile(99)})
	}
	if system != "bare" {
		err = checkRuns(ctx, server, fresh.made.Load())
	}
	return figures, errors.Join(err, <-profiled)
}

// checkRuns asks the handler itself, so that no replay counts that was really a run.
func checkRuns(ctx context.Context, server *rig.Process, keys int64) error {
	var runs strings.Builder
	if err := rig.Get(ctx, server.URL()+runsPath, "", &runs); err != nil {
		return err
	}
	if runs.String() != strconv.FormatInt(keys, 10) {
		return fmt.Errorf("the handler ran %s times for %d keys", runs.String(), keys)
	}
	return nil
}
