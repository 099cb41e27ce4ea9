package main

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"iter"
	"os"
	"strconv"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[discrepancyCommand](groupBooks, "discrepancy", "List what reconciliation has found, and resolve it.")
}

type discrepancyCommand struct {
	List    discrepancyList    `cmd:"" help:"List a merchant's discrepancies, newest first."`
	Show    discrepancyShow    `cmd:"" help:"Show a discrepancy with its evidence, and the entries that an adjustment would post."`
	Resolve discrepancyResolve `cmd:"" help:"End a discrepancy with an adjustment, a refund or a note."`
}

// reportFlags is embedded by every command whose result is a table.
type reportFlags struct {
	outputFlags
	CSV bool `name:"csv" help:"Print CSV."`
}

// report is show with rows for --csv.
func report[Value any](flags reportFlags, value Value, rows iter.Seq[[]string], text func(io.Writer)) error {
	if !flags.CSV {
		return show(flags.outputFlags, value, text)
	}
	out := csv.NewWriter(os.Stdout)
	for row := range rows {
		if err := out.Write(row); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

type discrepancyList struct {
	merchantFlags
	Status string `default:"open" enum:"open,closed,resolved,all" help:"open, closed, resolved or all."`
	Kind   string `default:"" enum:",missing_in_statement,missing_in_ledger,duplicate,amount_mismatch,currency_mismatch,status_mismatch,forgotten_payment,ledger_mismatch,unconfirmed_payment" help:"Only this kind."`
	reportFlags
}

func (c *discrepancyList) Run(ctx context.Context) error {
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		filter := reconcile.Filter{Kind: match.Problem(c.Kind)}
		if c.Status != "all" {
			filter.Status = reconcile.Status(c.Status)
		}
		all, err := collect(ctx, a.Reconciler, merchant, filter)
		if err != nil {
			return err
		}
		return report(c.reportFlags, all, discrepancyRows(all), func(w io.Writer) { printDiscrepancies(w, all, "No discrepancies.") })
	})
}

func collect(ctx context.Context, r *reconcile.Reconciler, merchant *store.Merchant, filter reconcile.Filter) (all []reconcile.Discrepancy, err error) {
	err = r.EachDiscrepancy(ctx, merchant.Number, filter, func(d *reconcile.Discrepancy) error {
		all = append(all, *d)
		return nil
	})
	return all, err
}

func printDiscrepancies(w io.Writer, all []reconcile.Discrepancy, none string) {
	if len(all) == 0 {
		fmt.Fprintln(w, none)
		return
	}
	fmt.Fprintln(w, "DISCREPANCY\tSTATUS\tLEVEL\tKIND\tORDER OR PAYOUT\tDETAIL")
	for _, d := range all {
		subject := d.OrderID
		if subject == "" {
			subject = d.Evidence.Payout
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%q\t%q\n", d.ID, d.Status, d.Level, d.Kind, subject, d.Detail)
	}
}

func discrepancyRows(all []reconcile.Discrepancy) iter.Seq[[]string] {
	decimal := func(amount money.Money) string {
		if amount.Currency == "" {
			return ""
		}
		return amount.Decimal()
	}
	return func(yield func([]string) bool) {
		more := yield([]string{
			"id", "status", "level", "kind", "time", "payment_id", "order_id", "processor_reference", "payout", "ours", "our_currency",
			"theirs", "their_currency", "statement", "line", "detail", "resolution", "note",
		})
		for i := 0; more && i < len(all); i++ {
			d, e := &all[i], &all[i].Evidence
			more = yield([]string{
				d.ID, string(d.Status), string(d.Level), string(d.Kind), e.Time.Format(time.RFC3339), d.PaymentID, books.Cell(d.OrderID),
				books.Cell(e.ProcessorReference), books.Cell(e.Payout), decimal(d.Ours), string(d.Ours.Currency), decimal(d.Theirs),
				string(d.Theirs.Currency), e.Statement, strconv.Itoa(e.Line), books.Cell(d.Detail), string(d.Resolution.Action), books.Cell(d.Resolution.Note),
			})
		}
	}
}

type discrepancyFlags struct {
	ID string `arg:"" help:"The discrepancy's id."`
	databaseFlags
	outputFlags
}

// act applies a decision, if there is one, and shows the discrepancy as it then stands.
func (f discrepancyFlags) act(ctx context.Context, decision *reconcile.Resolution) error {
	discrepancyID, err := ledger.DiscrepancyPrefix.Parse(f.ID)
	if err != nil {
		return err
	}
	return f.with(ctx, func(a *app.App) error {
		merchant, err := a.Reconciler.MerchantOf(ctx, discrepancyID)
		if err != nil {
			return fmt.Errorf("discrepancy %s: %w", f.ID, err)
		}
		if decision != nil {
			if _, err := a.Reconciler.Resolve(ctx, merchant, operator(), discrepancyID, *decision); err != nil {
				return err
			}
		}
		d, err := a.Reconciler.Discrepancy(ctx, merchant.Number, discrepancyID)
		if err != nil {
			return err
		}
		return show(f.outputFlags, d, func(w io.Writer) { printDiscrepancy(w, d) })
	})
}

func printDiscrepancy(w io.Writer, d reconcile.Discrepancy) {
	next, stop := iter.Pull(discrepancyRows([]reconcile.Discrepancy{d}))
	defer stop()
	names, _ := next()
	values, _ := next()
	for i, value := range values {
		if quoted := strconv.Quote(value); value != "" && value != "0" {
			fmt.Fprintf(w, "%s\t%s\n", names[i], quoted[1:len(quoted)-1])
		}
	}
	if d.Resolution.RefundID != "" {
		fmt.Fprintf(w, "refund\t%s\n", d.Resolution.RefundID)
	}
	if len(d.Adjustment) > 0 && d.Status != reconcile.Closed {
		fmt.Fprintln(w, "\nADJUSTMENT\tDEBIT\tCREDIT\tAMOUNT")
		for _, posting := range d.Adjustment {
			entry := ledger.Post(posting.Kind, posting.Money)
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", entry.Kind, entry.Debit.Name(), entry.Credit.Name(), entry.Money)
		}
	}
}

type discrepancyShow struct{ discrepancyFlags }

func (c *discrepancyShow) Run(ctx context.Context) error { return c.act(ctx, nil) }

type discrepancyResolve struct {
	discrepancyFlags
	Action string `required:"" enum:"adjust,refund,dismiss" placeholder:"adjust|refund|dismiss" help:"adjust makes the books agree with the statement; refund also returns the overcharge to the buyer; dismiss changes nothing."`
	Amount int64  `placeholder:"MINOR" help:"In minor units, instead of the amount that follows from the discrepancy. Write a loss as --amount=-100."`
	Note   string `required:"" help:"Why, for the audit log."`
}

func (c *discrepancyResolve) Run(ctx context.Context) error {
	return c.act(ctx, &reconcile.Resolution{Action: reconcile.Action(c.Action), Amount: c.Amount, Note: c.Note})
}
