// Command adapters measures what Semel adds to a slow processor's time, and how many payments it carries, through
// each adapter. The processor is the sandbox's face for that vendor.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
)

// vendor is how to open an account, and what a payment there needs.
type vendor struct {
	secret string
	flags  []string
	// currency replaces the workload's, and may add members.
	currency string
	// calls is how many requests one charge takes.
	calls int
}

var vendors = map[string]vendor{
	"sandbox": {currency: `"USD"`, calls: 1},
	"stripe":  {secret: "sk_test_bench", currency: `"USD"`, calls: 2},
	"toss":    {secret: "test_sk_bench", currency: `"KRW","processor_options":{"customerKey":"bench"}`, calls: 1},
	"adyen":   {secret: "bench", flags: []string{"--option=merchant_account=Bench"}, currency: `"EUR"`, calls: 1},
	"square":  {secret: "bench", currency: `"USD"`, calls: 1},
}

// calmRate is low enough that no request waits for another.
const calmRate = 50

type settings struct {
	Kinds       []string      `short:"k" enum:"sandbox,stripe,toss,adyen,square" default:"sandbox,stripe,toss,adyen,square"`
	Latency     time.Duration `default:"200ms" help:"Of each of the processor's replies."`
	Duration    time.Duration `short:"d" default:"5s" help:"Of each run."`
	Rounds      int           `short:"r" default:"3" help:"Interleaved rounds, whose medians are reported."`
	Connections int           `short:"c" default:"1024"`
	Semel       string        `type:"existingfile" help:"Measure this program instead of building the tree."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var s settings
	kong.Parse(&s).FatalIfErrorf(s.run(ctx))
}

func (s *settings) run(ctx context.Context) (err error) {
	runtime.GOMAXPROCS(1) // The generator needs less than a core.
	r, err := rig.Start(ctx, rig.Options{Semel: s.Semel})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	table := report.Table{Title: "Through each adapter", Method: fmt.Sprintf(
		"Each request to the processor takes %s, and the account's limits are lifted. Added time is a payment's latency at %d a second, less the processor's time. "+
			"The rest is from a closed loop of %d connections. Rounds: %d of %s, medians shown.", s.Latency, calmRate, s.Connections, s.Rounds, s.Duration)}
	for range s.Rounds {
		for _, kind := range s.Kinds {
			figures, err := s.measure(ctx, r, kind)
			if err != nil {
				return fmt.Errorf("%s: %w", kind, err)
			}
			table.Add(kind, figures...)
		}
	}
	return table.WriteMarkdown(os.Stdout)
}

func (s *settings) measure(ctx context.Context, r *rig.Rig, kind string) (_ []report.Figure, err error) {
	stage, err := r.NewStage(ctx, rig.Setup{ProcessorLatency: s.Latency})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stage.Close()) }()
	v := vendors[kind]
	merchant, err := stage.NewMerchant(ctx, "Shop")
	if err == nil && v.secret != "" {
		err = v.addAccount(ctx, r.Semel, stage, kind, merchant.ID)
	}
	if err != nil {
		return nil, err
	}
	server, err := stage.Serve(ctx)
	if err != nil {
		return nil, err
	}
	work := payments{load.NewPayments(merchant.APIKey), []byte(v.currency)}
	plan := load.Plan{Addr: server.Addr, Connections: s.Connections, Duration: time.Second}
	if _, err := load.Run(ctx, plan, work); err != nil {
		return nil, err
	}
	plan.Duration = s.Duration
	busy, err := stage.Measure(ctx, plan, work)
	if err != nil {
		return nil, err
	}
	calm, err := load.Run(ctx, load.Plan{Addr: server.Addr, Connections: calmRate, Duration: s.Duration / 2, Rate: calmRate}, work)
	if err != nil {
		return nil, err
	}
	theirs := float64(s.Latency.Milliseconds()) * float64(v.calls)
	added := []report.Figure{
		{Name: "requests a charge", Value: float64(v.calls)},
		{Name: "added p50 ms", Value: calm.Counted.Percentile(50) - theirs}, {Name: "added p99 ms", Value: calm.Counted.Percentile(99) - theirs},
	}
	return slices.Concat(busy.Speed("payments a second"), added, busy.Cost()), stage.Check(ctx, work.Payments, rig.CapturedBySemel)
}

func (v vendor) addAccount(ctx context.Context, semel string, stage *rig.Stage, kind, merchant string) error {
	add := exec.CommandContext(ctx, semel, append([]string{
		"processor", "add", kind, "--merchant=" + merchant, "--base-url=" + stage.SandboxURL,
		"--option=rate_limit=100000", "--option=max_concurrency=8192",
	}, v.flags...)...)
	add.Env, add.Stderr = append(stage.Env(), "SEMEL_PROCESSOR_SECRET="+v.secret), os.Stderr
	return add.Run()
}

type payments struct {
	*load.Payments
	currency []byte
}

func (p payments) Next(request *load.Request) {
	p.Payments.Next(request)
	request.Body = bytes.Replace(request.Body, []byte(`"USD"`), p.currency, 1)
}
