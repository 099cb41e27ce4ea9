package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[reconcileCommand](groupBooks, "reconcile", "Import statements and match them; exit 0 if clean, 1 with open discrepancies, 2 on error.")
}

type reconcileCommand struct {
	Files []string `arg:"" optional:"" name:"file" help:"Processors', banks' or networks' statements, in any order; - is standard input."`
	merchantFlags
	Processor       string         `placeholder:"ID" help:"The id or kind of the account that the files are about, where their format does not tell."`
	From            string         `placeholder:"TIME" help:"When the files' period begins, as a date or an RFC 3339 time (default: their lines tell)."`
	To              string         `placeholder:"TIME" help:"When it ends; a date means the start of that day."`
	SettlementDelay *time.Duration `placeholder:"DURATION" help:"How long a line may take to appear before it is missing (default: 72h, or 120h at a bank, and none if a later one is listed)."`
	Pull            bool           `help:"Also pull the period from the processors' APIs (default: the last three days)."`
	Check           bool           `help:"Also run the continuous check now."`
	statementFlags
	reportFlags
	SandboxURL string `placeholder:"URL" help:"The 'semel sandbox' that the nodes use, if not the built-in one."`
}

// reconciliation is the command's report.
type reconciliation struct {
	Statements    []*reconcile.Statement  `json:"statements"`
	Discrepancies []reconcile.Discrepancy `json:"discrepancies"`
}

func (c *reconcileCommand) Run(ctx context.Context) error {
	var result reconciliation
	err := c.withProcessors(ctx, app.ProcessorConfig{SandboxURL: c.SandboxURL}, func(a *app.App) (err error) {
		merchant, err := a.Store.MerchantByID(ctx, c.Merchant)
		if err != nil {
			return err
		}
		// What was imported before a file failed is still compared.
		result.Statements, err = c.gather(ctx, a.Reconciler, merchant)
		if err = errors.Join(err, a.Reconciler.Compare(ctx, merchant)); err != nil {
			return err
		}
		result.Discrepancies, err = collect(ctx, a.Reconciler, merchant, reconcile.Filter{Status: reconcile.Open})
		return err
	})
	if err == nil {
		err = report(c.reportFlags, result, discrepancyRows(result.Discrepancies), func(w io.Writer) {
			printStatements(w, result.Statements)
			printDiscrepancies(w, result.Discrepancies, "No open discrepancies.")
		})
	}
	switch {
	case err != nil:
		return exitError{status: 2, cause: err}
	case len(result.Discrepancies) > 0:
		return exitError{status: 1}
	}
	return nil
}

func (c *reconcileCommand) gather(ctx context.Context, r *reconcile.Reconciler, merchant *store.Merchant) (imported []*reconcile.Statement, _ error) {
	if len(c.Files) == 0 && !c.Pull && !c.Check {
		return nil, errors.New("name a file, or use --pull or --check")
	}
	period, _, err := periodFlags{c.From, c.To, c.TimeZone}.period()
	if err != nil {
		return nil, err
	}
	for _, path := range c.Files {
		one, err := c.importFile(ctx, r, merchant, path, match.Terms{From: period.From, To: period.To, Delay: c.SettlementDelay})
		if err != nil {
			return imported, fmt.Errorf("%s was not imported (%d before it were): %w", path, len(imported), err)
		}
		imported = append(imported, one)
	}
	if c.Pull {
		if now := time.Now(); period.To.IsZero() || period.To.After(now) {
			period.To = now
		}
		if period.From.IsZero() {
			period.From = period.To.AddDate(0, 0, -3)
		}
		pulled, err := r.Pull(ctx, merchant, operator(), c.Processor, period.From, period.To)
		if imported = append(imported, pulled...); err != nil {
			return imported, err
		}
	}
	if c.Check {
		return imported, errors.Join(r.Sweep(ctx, merchant), r.Check(ctx, merchant, 0))
	}
	return imported, nil
}

func (c *reconcileCommand) importFile(ctx context.Context, r *reconcile.Reconciler, merchant *store.Merchant, path string, terms match.Terms) (*reconcile.Statement, error) {
	content, err := openStatement(path)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return r.Import(ctx, merchant, operator(), reconcile.File{
		Content: content, Name: filepath.Base(path), Processor: c.Processor, Options: statement.Options(c.statementFlags), Terms: terms,
	})
}

func printStatements(w io.Writer, statements []*reconcile.Statement) {
	if len(statements) == 0 {
		return
	}
	fmt.Fprintln(w, "STATEMENT\tFORMAT\tLINES\tKNOWN\tMATCHED\tFEES, PAYOUTS\tSET ASIDE\tDIFFERING")
	for _, s := range statements {
		if n := s.Lines; s.Level == statement.Processor {
			fmt.Fprintf(w, "%q\t%s\t%d\t%d\t%d\t%d\t%d\t%d\n", s.Name, s.Format, n.Read, n.Known, n.Matched, n.Booked, n.SetAside, n.Differing)
		} else {
			fmt.Fprintf(w, "%q\t%s\t%d\t%d\t-\t-\t-\t-\n", s.Name, s.Format, n.Read, n.Known)
		}
	}
	for _, s := range statements {
		for _, warning := range s.Warnings {
			fmt.Fprintf(w, "Warning: %q: %s\n", s.Name, warning)
		}
	}
	fmt.Fprintln(w)
}
