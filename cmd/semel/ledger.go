package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[ledgerCommand](groupBooks, "ledger", "Read balances and entries, and export them.")
}

type ledgerCommand struct {
	Balances ledgerBalances `cmd:"" aliases:"trial-balance" help:"Print the trial balance, now or at a past time."`
	Entries  ledgerEntries  `cmd:"" help:"List entries, oldest first."`
	Export   ledgerExport   `cmd:"" help:"Write a period's entries as CSV or as an hledger journal."`
	Trace    ledgerTrace    `cmd:"" help:"Follow a payment to the processor's lines, the payouts and the bank."`
	Seal     ledgerSeal     `cmd:"" help:"Seal the ledger and the audit log now, and print their digests."`
}

// periodFlags is embedded by every command that reads a stretch of a journal.
type periodFlags struct {
	From     string `placeholder:"TIME" help:"From this date or RFC 3339 time on."`
	To       string `placeholder:"TIME" help:"Before this time; a date means the start of that day."`
	TimeZone string `placeholder:"ZONE" help:"The IANA zone in which days begin (default: UTC)."`
}

func (f periodFlags) period() (period books.Period, zone *time.Location, err error) {
	if zone, err = time.LoadLocation(f.TimeZone); err != nil {
		return period, nil, fmt.Errorf("the time zone %q is not an IANA name such as Europe/Amsterdam", f.TimeZone)
	}
	if period.From, err = parseMoment(f.From, zone); err == nil {
		period.To, err = parseMoment(f.To, zone)
	}
	return period, zone, err
}

func parseMoment(text string, zone *time.Location) (time.Time, error) {
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if moment, err := time.ParseInLocation(layout, text, zone); err == nil || text == "" {
			return moment, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is neither a date such as 2026-01-31 nor a time such as 2026-01-31T18:00:00Z", text)
}

type ledgerBalances struct {
	merchantFlags
	At        string `placeholder:"TIME" help:"Count the entries booked up to this time; a date means the start of that day (default: now)."`
	TimeZone  string `placeholder:"ZONE" help:"The IANA zone in which days begin (default: UTC)."`
	Processor string `placeholder:"ID" help:"Only the entries of the processor account with this id or kind."`
	reportFlags
}

func (c *ledgerBalances) Run(ctx context.Context) error {
	period, _, err := periodFlags{To: c.At, TimeZone: c.TimeZone}.period()
	if err != nil {
		return err
	}
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		filter := books.BalanceFilter{At: period.To}
		if account := books.FindProcessor(merchant, c.Processor); account != nil {
			filter.Processor = account.Number
		} else if c.Processor != "" {
			return fmt.Errorf("%q does not name exactly one of the merchant's processor accounts", c.Processor)
		}
		balances, err := a.Books.Balances(ctx, merchant.Number, filter)
		if err != nil {
			return err
		}
		rows := [][]string{{"currency", "code", "account", "debit", "credit"}}
		for _, total := range books.Totals(balances) {
			add := func(code, account string, debit, credit int64) {
				rows = append(rows, []string{
					string(total.Currency), code, account,
					money.Money{Amount: debit, Currency: total.Currency}.Decimal(), money.Money{Amount: credit, Currency: total.Currency}.Decimal(),
				})
			}
			for _, b := range balances {
				if b.Currency == total.Currency {
					add(strconv.Itoa(int(b.Code)), b.Account, max(b.Balance, 0), max(-b.Balance, 0))
				}
			}
			add("", "total", total.Debit, total.Credit)
		}
		return report(c.reportFlags, balances, slices.Values(rows), func(w io.Writer) {
			fmt.Fprintln(w, strings.ToUpper(strings.Join(rows[0], "\t")))
			for _, row := range rows[1:] {
				fmt.Fprintln(w, strings.Join(row, "\t"))
			}
		})
	})
}

type ledgerEntries struct {
	merchantFlags
	periodFlags
	Subject string `placeholder:"ID" help:"Only entries about this payment, statement or discrepancy."`
	After   string `placeholder:"POSITION" help:"Read on from the entry at this position."`
	Limit   uint16 `default:"100" help:"How many to list."`
	outputFlags
}

func (c *ledgerEntries) Run(ctx context.Context) error {
	period, zone, err := c.period()
	if err != nil {
		return err
	}
	filter := books.EntryFilter{From: period.From, To: period.To, Limit: int(c.Limit)}
	if filter.After, err = store.ParseCursor(c.After); err != nil {
		return fmt.Errorf("--after: %w", err)
	}
	if c.Subject != "" {
		if filter.Subject, err = id.ParseAny(c.Subject); err != nil {
			return fmt.Errorf("--subject: %w", err)
		}
	}
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		entries, err := a.Books.Entries(ctx, merchant, filter)
		if err != nil {
			return err
		}
		return show(c.outputFlags, entries, func(w io.Writer) {
			fmt.Fprintln(w, "POSITION\tBOOKED\tKIND\tDEBIT\tCREDIT\tAMOUNT\tSUBJECT")
			for _, e := range entries {
				fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", e.Position, e.BookedAt.In(zone).Format(time.RFC3339), e.Kind,
					e.Lines[0].Account, e.Lines[1].Account, money.Money{Amount: e.Amount, Currency: e.Currency}, e.Subject)
			}
		})
	})
}

type ledgerExport struct {
	merchantFlags
	periodFlags
	Format string `default:"csv" enum:"csv,hledger" env:"SEMEL_EXPORT_FORMAT" help:"csv or hledger."`
}

func (c *ledgerExport) Run(ctx context.Context) error {
	period, zone, err := c.period()
	if err != nil {
		return err
	}
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		if c.Format == "hledger" {
			return a.Books.ExportHledger(ctx, os.Stdout, merchant, period, zone)
		}
		return a.Books.ExportCSV(ctx, os.Stdout, merchant, period, zone)
	})
}

type ledgerTrace struct {
	ID string `arg:"" help:"The payment's id."`
	databaseFlags
	outputFlags
}

func (c *ledgerTrace) Run(ctx context.Context) error {
	paymentID, err := id.Payment.Parse(c.ID)
	if err != nil {
		return err
	}
	return c.with(ctx, func(a *app.App) error {
		p, err := a.Store.AnyPayment(ctx, paymentID)
		if err != nil {
			return fmt.Errorf("payment %s: %w", c.ID, err)
		}
		settlements, err := a.Reconciler.Settlements(ctx, p.Merchant, p.ID)
		if err != nil {
			return err
		}
		place := func(line *reconcile.StatementLine) string {
			if line == nil {
				return "not yet"
			}
			return fmt.Sprintf("%s line %d", line.Statement, line.Line)
		}
		return show(c.outputFlags, settlements, func(w io.Writer) {
			fmt.Fprintf(w, "Order %q\n\nENTRY\tKIND\tAMOUNT\tPROCESSOR\tPAYOUT\tBANK\n", p.OrderID)
			for _, s := range settlements {
				fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%q\t%s\n", s.Entry, s.Kind, s.Money, place(s.Line), s.Payout, place(s.Bank))
			}
		})
	})
}

type ledgerSeal struct {
	merchantFlags
	outputFlags
}

func (c *ledgerSeal) Run(ctx context.Context) error {
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		if err := a.Books.Seal(ctx, 0); err != nil {
			return err
		}
		checkpoints, err := a.Books.Checkpoints(ctx, merchant.Number)
		if err != nil {
			return err
		}
		return show(c.outputFlags, checkpoints, func(w io.Writer) {
			fmt.Fprintln(w, "JOURNAL\tPOSITION\tDIGEST")
			for _, checkpoint := range checkpoints {
				fmt.Fprintf(w, "%s\t%d\t%s\n", checkpoint.Journal, checkpoint.Position, checkpoint.Digest)
			}
		})
	})
}
