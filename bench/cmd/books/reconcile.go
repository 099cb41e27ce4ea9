package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
	"github.com/semel/semel/internal/money"
)

const warmUp = time.Second

type reconciliation struct {
	rigFlags
	Payments []int    `default:"100000,1000000" help:"The sizes of shop to try."`
	By       []string `default:"reference,processor-id" enum:"reference,processor-id" help:"What the lines name their payments by."`
	Order    string   `default:"oldest-first" enum:"oldest-first,newest-first,random" help:"The order of the lines."`
	Rate     int      `default:"1000" help:"New payments a second for the same merchant meanwhile; 0 for none."`
	Rounds   int      `short:"r" default:"1"`
}

func (c *reconciliation) Run(ctx context.Context) error {
	table := report.Table{Title: "Importing and matching a statement", Method: fmt.Sprintf(
		"semel reconcile from start to exit, beside %d payments a second whose latency runs from their scheduled time; medians of %d. "+
			"A run fails unless exactly the planted faults are reported and exactly the matching lines' fees are posted.", c.Rate, c.Rounds)}
	return c.measure(ctx, table, func(r *rig.Rig, table *report.Table) error {
		for _, payments := range c.Payments {
			err := withShop(ctx, r, fmt.Sprint("shop_", payments), fillPayments, payments, func(s shop) error {
				if c.Prepare {
					return nil
				}
				server, err := s.Serve(ctx)
				for _, by := range slices.Repeat(c.By, c.Rounds) {
					if err != nil {
						break
					}
					var figures []report.Figure
					figures, err = c.round(ctx, r, s, server, payments, by)
					table.Add(report.Number(float64(payments))+" payments, by "+by, figures...)
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *reconciliation) round(ctx context.Context, r *rig.Rig, s shop, server *rig.Process, payments int, by string) ([]report.Figure, error) {
	want, paths, err := c.writeFiles(s, payments, by)
	if err != nil {
		return nil, err
	}
	for _, reset := range []string{"TRUNCATE semel.statements, semel.statement_lines, semel.payouts, semel.batches, semel.postings, semel.discrepancies", "CHECKPOINT"} {
		if _, err := s.DB.Exec(ctx, reset); err != nil {
			return nil, err
		}
	}
	feesBefore, err := s.fees(ctx)
	if err != nil {
		return nil, err
	}
	plan := load.Plan{Addr: server.Addr, Connections: 256, Duration: warmUp, Rate: c.Rate}
	if c.Rate > 0 {
		if _, err := load.Run(ctx, plan, load.NewPayments(s.APIKey)); err != nil {
			return nil, err
		}
	}
	plan.Duration = time.Hour
	loading, stopLoad := context.WithCancel(ctx)
	defer stopLoad()
	live := make(chan load.Result, 1)
	go func() {
		var result load.Result
		if c.Rate > 0 {
			// It ends with the error of its context, and a run that could not start counts nothing.
			result, _ = load.Run(loading, plan, load.NewPayments(s.APIKey))
		}
		live <- result
	}()

	command := exec.CommandContext(ctx, r.Semel, append([]string{"reconcile", "--merchant", s.ID, "--json"}, paths...)...)
	command.Env, command.Stderr = s.Env(), os.Stderr
	started := time.Now()
	output, err := command.Output()
	took := time.Since(started)
	stopLoad()
	result := <-live
	if command.ProcessState.ExitCode() != 1 {
		return nil, errors.Join(errors.New("semel reconcile did not exit with 1"), err)
	}
	feesAfter, err := s.fees(ctx)
	if err = errors.Join(err, want.check(output, feesAfter-feesBefore)); err != nil {
		return nil, err
	}
	usage, _ := command.ProcessState.SysUsage().(*syscall.Rusage)
	figures := []report.Figure{
		{Name: "seconds", Value: took.Seconds()}, {Name: "lines", Value: float64(want.lines)}, {Name: "faults found", Value: float64(len(want.faults))},
		{Name: "peak MB", Value: float64(usage.Maxrss) * 1024 / 1e6},
		{Name: "its CPU s", Value: (command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds()},
	}
	if c.Rate > 0 {
		figures = append(figures, report.Figure{Name: "payments/s", Value: result.PerSecond()},
			report.Figure{Name: "their p50 ms", Value: result.Counted.Percentile(50)}, report.Figure{Name: "their p99 ms", Value: result.Counted.Percentile(99)},
			report.Figure{Name: "not captured", Value: float64(result.Sent - len(result.Counted))})
	}
	return figures, nil
}

// writeFiles writes the processor's, the bank's and the network's statement.
func (c *reconciliation) writeFiles(s shop, payments int, by string) (want *planted, paths []string, _ error) {
	order := rand.Perm(payments)
	if c.Order != "random" {
		slices.Sort(order)
	}
	if c.Order == "newest-first" {
		slices.Reverse(order)
	}
	want = &planted{faults: map[fault]bool{}}
	writeStatement := func(w io.Writer) error { return want.writeStatement(w, s.ID, order, by == "reference") }
	for _, write := range []func(io.Writer) error{writeStatement, want.writeBank, want.writeNetwork} {
		file, err := os.Create(filepath.Join(s.Dir, fmt.Sprint("statement-", len(paths))))
		if err != nil {
			return nil, nil, err
		}
		// Otherwise the system would write it out during the run.
		if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
			return nil, nil, err
		}
		paths = append(paths, file.Name())
	}
	return want, paths, nil
}

func (s shop) fees(ctx context.Context) (sum int64, err error) {
	err = s.DB.QueryRow(ctx, "SELECT coalesce(sum(amount), 0)::bigint FROM semel.ledger_entries WHERE kind = 'fee'").Scan(&sum)
	return sum, err
}

func (p *planted) check(output []byte, fees int64) error {
	var result struct {
		Discrepancies []struct {
			Kind     string      `json:"kind"`
			Level    string      `json:"level"`
			OrderID  string      `json:"order_id"`
			Theirs   money.Money `json:"theirs"`
			Evidence struct {
				Payout string `json:"payout"`
			} `json:"evidence"`
		} `json:"discrepancies"`
	}
	if err := json.Unmarshal(output, &result); err != nil {
		return err
	}
	unseen := maps.Clone(p.faults)
	for _, d := range result.Discrepancies {
		found := fault{d.Level, d.Kind, strconv.FormatInt(d.Theirs.Amount, 10)}
		if d.Level != "network" {
			found.about = cmp.Or(d.OrderID, d.Evidence.Payout, found.about)
		}
		if !unseen[found] {
			return fmt.Errorf("%v was reported, but not planted", found)
		}
		delete(unseen, found)
	}
	if len(unseen) > 0 || fees != p.fees {
		return fmt.Errorf("the planted faults %.200s were not reported, and fees of %d were posted for %d", fmt.Sprint(unseen), fees, p.fees)
	}
	return nil
}
