// Command sagas measures a four-step checkout (order, authorize, take stock, capture) on Semel and on DBOS. Both
// call the same participants, which answer at once, and the same sandbox.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
	"github.com/semel/semel/internal/child"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var commands struct {
		Compare      comparison   `cmd:"" default:"withargs" help:"Measure each system in turn."`
		DBOS         dbosServer   `cmd:"" name:"dbos" hidden:""`
		Participants participants `cmd:"" hidden:""`
	}
	parser := kong.Parse(&commands, kong.BindTo(ctx, (*context.Context)(nil)))
	parser.FatalIfErrorf(parser.Run())
}

func listen(addr string, handler http.Handler) error {
	server := http.Server{Addr: addr, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	return server.ListenAndServe()
}

type comparison struct {
	Systems     []string      `short:"s" enum:"semel,dbos,dbos-bare" default:"semel,dbos,dbos-bare" help:"dbos-bare keeps no record of the payment."`
	Duration    time.Duration `short:"d" default:"6s" help:"Of each run."`
	Rounds      int           `short:"r" default:"3" help:"Interleaved rounds, whose medians are reported."`
	Connections int           `short:"c" default:"256"`
	Pool        int           `default:"16" help:"DBOS's PostgreSQL connections."`
	Semel       string        `type:"existingfile" help:"Measure this program instead of building the tree."`
	CPUProfile  string        `type:"path" placeholder:"FILE" help:"Write a CPU profile of Semel's last run."`
}

const (
	perSecond = "checkouts/s"
	warmUp    = time.Second
)

func (c *comparison) Run(ctx context.Context) (err error) {
	// The generator needs less than a core, and a second scheduler thread would spin at the others' expense.
	runtime.GOMAXPROCS(1)
	r, err := rig.Start(ctx, rig.Options{Semel: c.Semel})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	table := report.Table{Title: "A four-step checkout", Method: fmt.Sprintf(
		"%d connections, closed loop, medians of %d interleaved rounds of %s. A checkout counts when it is answered as completed; each is then checked against the sandbox and the participants.",
		c.Connections, c.Rounds, c.Duration)}
	for range c.Rounds {
		for _, system := range c.Systems {
			m, err := c.measure(ctx, r, system)
			if err != nil {
				return fmt.Errorf("%s: %w", system, err)
			}
			fmt.Fprintf(os.Stderr, "%s: %.0f a second %s\n", system, m.PerSecond(), m.Surprise)
			table.Add(system, append(m.Speed(perSecond), m.Cost()...)...)
		}
	}
	return table.WriteMarkdown(os.Stdout)
}

func (c *comparison) measure(ctx context.Context, r *rig.Rig, system string) (m rig.Measurement, err error) {
	stage, err := r.NewStage(ctx, rig.Setup{})
	if err != nil {
		return m, err
	}
	defer func() { err = errors.Join(err, stage.Close()) }()
	self, err := os.Executable()
	if err != nil {
		return m, err
	}
	services, err := stage.Launch(ctx, "participants", []string{"GOMAXPROCS=1", "GOGC=800"}, self, "participants", "--listen={addr}")
	if err != nil {
		return m, err
	}
	metrics, err := child.FreeAddr()
	if err != nil {
		return m, err
	}
	var server *rig.Process
	merchant, stored := rig.Merchant{APIKey: "any"}, capturedByDBOS
	if system == "semel" {
		stored = rig.CapturedBySemel
		if merchant, err = stage.NewMerchant(ctx, "Shop"); err == nil {
			server, err = stage.Serve(ctx, "SEMEL_METRICS_LISTEN="+metrics)
		}
	} else {
		server, err = stage.Launch(ctx, rig.Server, []string{"GOGC=800"}, self, "dbos", "--listen={addr}", "--database-url="+stage.DatabaseURL,
			"--sandbox-url="+stage.SandboxURL, fmt.Sprint("--pool=", c.Pool), fmt.Sprint("--bare=", system == "dbos-bare"))
	}
	if err != nil {
		return m, err
	}

	plan, work := load.Plan{Addr: server.Addr, Connections: c.Connections, Duration: warmUp}, checkouts{load.NewPayments(merchant.APIKey), services.URL()}
	if _, err := load.Run(ctx, plan, work); err != nil {
		return m, err
	}
	profiled := make(chan error, 1)
	if system == "semel" && c.CPUProfile != "" {
		go func() { profiled <- rig.SaveProfile(ctx, metrics, c.Duration, c.CPUProfile) }()
	} else {
		close(profiled)
	}
	plan.Duration = c.Duration
	if m, err = stage.Measure(ctx, plan, work); err != nil {
		return m, err
	}
	return m, errors.Join(<-profiled, stage.Check(ctx, work.Payments, stored), work.checkParticipants(ctx))
}
