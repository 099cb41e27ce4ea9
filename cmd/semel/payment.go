package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[paymentCommand](groupOperate, "payment", "Look into a payment in doubt, and settle it.")
}

type paymentCommand struct {
	Show     paymentShow     `cmd:"" help:"Show a payment with its operations and history."`
	Recheck  paymentRecheck  `cmd:"" help:"Ask the processor now, and let a parked payment try again."`
	Resolve  paymentResolve  `cmd:"" help:"Record what the processor's dashboard or support says became of the undecided operation."`
	Doubtful paymentDoubtful `cmd:"" help:"List payments that are parked or have an unknown outcome, longest first."`
}

type paymentFlags struct {
	ID string `arg:"" help:"The payment's id."`
	databaseFlags
	outputFlags
}

// act applies change to the payment, and shows it as it then stands.
func (f paymentFlags) act(ctx context.Context, change func(*app.App, *payment.Payment) error) error {
	paymentID, err := id.Payment.Parse(f.ID)
	if err != nil {
		return err
	}
	return f.with(ctx, func(a *app.App) error {
		p, err := a.Store.AnyPayment(ctx, paymentID)
		if err != nil {
			return fmt.Errorf("payment %s: %w", f.ID, err)
		}
		if err := change(a, p); err != nil {
			return err
		}
		if p, err = a.Store.AnyPayment(ctx, paymentID); err != nil {
			return err
		}
		history, err := a.Store.AuditRecords(ctx, p.Merchant, store.AuditFilter{Subject: p.ID, Limit: 10_000})
		if err != nil {
			return err
		}
		shown := struct {
			payment.Case
			History []store.AuditRecord `json:"history"`
		}{p.Case(), history}
		return show(f.outputFlags, shown, func(w io.Writer) { printCase(w, p, history) })
	})
}

func printCase(w io.Writer, p *payment.Payment, history []store.AuditRecord) {
	c := p.Case()
	fmt.Fprintf(w, "Payment\t%s\nOrder\t%q, attempt %d\nStatus\t%s\nAmount\t%s\n", c.ID, c.OrderID, p.Attempt, c.Status, p.Money)
	fmt.Fprintf(w, "Our reference\t%s\nProcessor's\t%q\n", c.Reference, p.ProcessorReference)
	if c.Failure != nil {
		fmt.Fprintf(w, "Failure\t%q\n", c.Failure.Code)
	}
	if !c.InDoubtSince.IsZero() {
		fmt.Fprintf(w, "In doubt since\t%s\n", c.InDoubtSince.Format(time.RFC3339))
	}
	if c.Parked != "" {
		fmt.Fprintf(w, "Parked\t%q\n", c.Parked)
	}
	fmt.Fprintln(w, "\nOPERATION\tAMOUNT\tSTATUS\tCAUSE")
	for _, op := range c.Operations {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", op.Kind, op.Money, op.Status, op.Cause)
	}
	printHistory(w, history)
}

type paymentShow struct{ paymentFlags }

func (c *paymentShow) Run(ctx context.Context) error {
	return c.act(ctx, func(*app.App, *payment.Payment) error { return nil })
}

type paymentRecheck struct {
	paymentFlags
	Wait time.Duration `default:"3s" help:"How long to wait for the processor's answer."`
}

func (c *paymentRecheck) Run(ctx context.Context) error {
	return c.act(ctx, func(a *app.App, p *payment.Payment) error {
		_, settled, err := a.Engine.Recheck(ctx, p, operator(), c.Wait)
		if err == nil && !settled {
			fmt.Fprintln(os.Stderr, "No node has had a final answer from the processor yet. It goes on being asked.")
		}
		return err
	})
}

type paymentResolve struct {
	paymentFlags
	Outcome   string `required:"" enum:"succeeded,failed" placeholder:"succeeded|failed" help:"Whether the operation took effect at the processor."`
	Reference string `help:"The processor's id for what succeeded."`
	Note      string `required:"" help:"How you know, for the audit log."`
}

func (c *paymentResolve) Run(ctx context.Context) error {
	if strings.TrimSpace(c.Note) == "" {
		return errors.New("a note is needed: say how you know")
	}
	return c.act(ctx, func(a *app.App, p *payment.Payment) error {
		if p.Undecided() < 0 {
			return errors.New("nothing to resolve: the payment is " + string(p.Status()))
		}
		_, err := a.Engine.Resolve(ctx, p, operator(), engine.Resolution{
			Operation: p.Undecided(), Succeeded: c.Outcome == "succeeded", Reference: c.Reference, Note: pan.Redact(c.Note),
		})
		return err
	})
}

type paymentDoubtful struct {
	Limit uint16 `default:"100" help:"How many to list."`
	databaseFlags
	outputFlags
}

func (c *paymentDoubtful) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		payments, err := a.Store.PaymentsInDoubt(ctx, int(c.Limit))
		if err != nil {
			return err
		}
		cases := make([]payment.Case, len(payments))
		for i, p := range payments {
			cases[i] = p.Case()
		}
		return show(c.outputFlags, cases, func(w io.Writer) {
			fmt.Fprintln(w, "ID\tORDER\tAMOUNT\tSTATUS\tSINCE\tPARKED")
			for i, c := range cases {
				fmt.Fprintf(w, "%s\t%q\t%s\t%s\t%s\t%q\n", c.ID, c.OrderID, payments[i].Money, c.Status, c.InDoubtSince.Format(time.RFC3339), c.Parked)
			}
		})
	})
}
