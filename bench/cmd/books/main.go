// Command books plants faults in the statement of a large shop, checks that exactly those are reported, and times the
// import beside live payments. It also times balances over a long ledger.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var commands struct {
		Reconcile reconciliation `cmd:"" help:"Import and match statements with planted faults."`
		Balances  balances       `cmd:"" help:"Read balances at random times."`
	}
	parser := kong.Parse(&commands, kong.BindTo(ctx, (*context.Context)(nil)))
	parser.FatalIfErrorf(parser.Run())
}

type rigFlags struct {
	DataDir string `type:"path" help:"Keep the filled databases here. An interrupted fill resumes."`
	Semel   string `type:"existingfile" help:"Measure this program instead of building the tree."`
	Prepare bool   `help:"Only fill the databases."`
}

// measure runs work on a rig, and prints the table that it has filled.
func (f rigFlags) measure(ctx context.Context, table report.Table, work func(*rig.Rig, *report.Table) error) (err error) {
	r, err := rig.Start(ctx, rig.Options{DataDir: f.DataDir, Semel: f.Semel})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	if err := work(r, &table); err != nil || f.Prepare {
		return err
	}
	return table.WriteMarkdown(os.Stdout)
}
