package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/insight"
	"github.com/semel/semel/internal/money"
)

func init() {
	register[statusCommand](groupOperate, "status", "Show recent traffic, and what needs a person.")
}

type statusCommand struct {
	Period string `default:"hour" enum:"hour,day,month" help:"The traffic of the last hour, day or month."`
	Test   bool   `help:"Show test merchants' traffic even if there are live ones."`
	Limit  uint16 `default:"20" help:"How much of each sort of work to list."`
	databaseFlags
	outputFlags
}

func (c *statusCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) (err error) {
		var status struct {
			Attention insight.Attention `json:"attention"`
			Activity  insight.Activity  `json:"activity"`
		}
		reader := insight.New(a.Services)
		if status.Attention, err = reader.Attention(ctx, int(c.Limit)); err != nil {
			return err
		}
		if status.Activity, err = reader.Activity(ctx, insight.PeriodNamed(c.Period), reader.HasLive() && !c.Test); err != nil {
			return err
		}
		return show(c.outputFlags, status, func(w io.Writer) {
			printActivity(w, status.Activity)
			printAttention(w, status.Attention)
		})
	})
}

var modeNames = map[bool]string{true: "live", false: "test"}

func printActivity(w io.Writer, activity insight.Activity) {
	total := activity.Total
	fmt.Fprintf(w, "Last %s, %s merchants\n", activity.Period, modeNames[activity.Live])
	if activity.CatchingUp {
		fmt.Fprintln(w, "These sums are still catching up.")
	}
	fmt.Fprintf(w, "Payments\t%d\nApproved\t%d\nFailed\t%d\nDuplicates absorbed\t%d\n", total.Payments, total.Approved, total.Failed, total.Duplicates)
	for _, currency := range slices.Sorted(maps.Keys(total.Captured)) {
		fmt.Fprintf(w, "Captured\t%s\n", money.Money{Amount: total.Captured[currency], Currency: currency})
	}
}

func printAttention(w io.Writer, a insight.Attention) {
	fmt.Fprintf(w, "\nNow, all merchants\nPayments in doubt\t%d\n", a.PaymentsInDoubt)
	for _, stake := range a.Stakes {
		fmt.Fprintf(w, "  at stake in the oldest %d\t%s, %s\n", a.Summed, stake.Money, modeNames[stake.Live])
	}
	fmt.Fprintf(w, "Parked sagas\t%d\nOpen discrepancies\t%d\nFailing endpoints\t%d\nJobs waiting\t%d\n", a.ParkedSagas, a.OpenDiscrepancies, a.TroubledEndpoints, a.DueJobs)
	if a.Calm() {
		return
	}
	fmt.Fprintln(w, "\nID\tMERCHANT\tWHAT")
	for _, p := range a.Payments {
		op := p.Item.Operation
		fmt.Fprintf(w, "%s\t%s\t%s of %s in doubt since %s\n", p.Item.ID, p.Merchant.ID, op.Kind, op.Money, p.Item.InDoubtSince.Format(time.RFC3339))
	}
	for _, s := range a.Sagas {
		fmt.Fprintf(w, "%s\t%s\tparked: %q\n", s.Item.ID, s.Merchant.ID, s.Item.ParkedReason)
	}
	for _, d := range a.Discrepancies {
		fmt.Fprintf(w, "%s\t%s\t%s\n", d.Item.ID, d.Merchant.ID, d.Item.Kind)
	}
	for _, e := range a.Endpoints {
		fmt.Fprintf(w, "%s\t%s\tfailing: %q\n", e.Item.ID, e.Merchant.ID, e.Item.URL)
	}
}
