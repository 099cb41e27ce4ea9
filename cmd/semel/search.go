package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/insight"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[searchCommand](groupOperate, "search", "Find payments and sagas by order, id, reference or idempotency key; exit 1 if there is none.")
	register[timelineCommand](groupOperate, "timeline", "Show a payment's or saga's requests, calls, entries, events and deliveries.")
}

type searchCommand struct {
	Text     string `arg:"" help:"The whole of an id, order id, reference, idempotency key or request id."`
	Merchant string `placeholder:"ID" help:"Search only this merchant, and further back in its audit log."`
	databaseFlags
	outputFlags
}

func (c *searchCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) (err error) {
		var within *store.Merchant
		if c.Merchant != "" {
			if within, err = a.Store.MerchantByID(ctx, c.Merchant); err != nil {
				return err
			}
		}
		found, err := insight.New(a.Services).Search(ctx, c.Text, within)
		if err != nil {
			return err
		}
		if err = show(c.outputFlags, found, func(w io.Writer) { printFound(w, found) }); err == nil && len(found.Payments)+len(found.Sagas) == 0 {
			return exitError{status: 1}
		}
		return err
	})
}

func printFound(w io.Writer, found insight.Found) {
	if len(found.Payments)+len(found.Sagas) == 0 {
		fmt.Fprintf(w, "Nothing found. Expired keys, keys of later operations and request ids were looked for in each merchant's newest %d audit records.\n", found.Scanned)
		return
	}
	fmt.Fprintln(w, "ID\tMERCHANT\tSTATUS\tCREATED\tAMOUNT\tORDER")
	for _, owned := range found.Payments {
		p := owned.Item
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%q\n", p.ID, owned.Merchant.ID, p.Status, p.CreatedAt.Format(time.RFC3339), money.Money{Amount: p.Amount, Currency: p.Currency}, p.OrderID)
	}
	for _, s := range found.Sagas {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t\t\n", s.Item.ID, s.Merchant.ID, s.Item.Status, s.Item.CreatedAt.Format(time.RFC3339))
	}
}

type timelineCommand struct {
	ID string `arg:"" help:"The payment's or saga's id."`
	databaseFlags
	outputFlags
}

func (c *timelineCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		timeline, err := insight.New(a.Services).TimelineOf(ctx, c.ID)
		if err != nil {
			return fmt.Errorf("payment or saga %q: %w", c.ID, err)
		}
		return show(c.outputFlags, timeline, func(w io.Writer) {
			fmt.Fprintln(w, "TIME\tSOURCE\tWHAT\tTIMES\tACTOR\tDETAIL")
			for _, m := range timeline.Moments {
				fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%s\t%q\n", m.At.Format("2006-01-02T15:04:05.000Z"), m.Source, m.What, m.Times, m.Actor, m.Detail)
			}
			if timeline.Cut {
				fmt.Fprintln(w, "There is more than this; semel audit export has it all.")
			}
		})
	})
}
