package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/orchestrator"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[sagaCommand](groupOperate, "saga", "Look into sagas, and move parked ones on.")
}

type sagaCommand struct {
	Show    sagaShow    `cmd:"" help:"Show a saga with its attempts and history."`
	List    sagaList    `cmd:"" help:"List parked sagas, oldest first."`
	Retry   sagaRetry   `cmd:"" help:"Let a parked saga try again."`
	Resolve sagaResolve `cmd:"" help:"Record what became of the step or compensation that a saga is parked on."`
	Cancel  sagaCancel  `cmd:"" help:"Undo a saga that has not passed its pivot."`
	Secret  sagaSecret  `cmd:"" help:"Show or roll the secret that signs calls to a merchant's participants."`
}

type sagaFlags struct {
	ID string `arg:"" help:"The saga's id."`
	databaseFlags
	outputFlags
}

// act shows the saga that change returns.
func (f sagaFlags) act(ctx context.Context, change func(*orchestrator.Orchestrator, context.Context, id.ID, store.Actor) (*saga.Saga, error)) error {
	sagaID, err := id.Saga.Parse(f.ID)
	if err != nil {
		return err
	}
	return f.with(ctx, func(a *app.App) error {
		s, err := change(a.Sagas, ctx, sagaID, operator())
		if err != nil {
			return fmt.Errorf("%s: %w", f.ID, err)
		}
		history, err := a.Store.AuditRecords(ctx, s.Merchant, store.AuditFilter{Subject: s.ID, Limit: 10_000})
		if err != nil {
			return err
		}
		shown := struct {
			saga.View
			History []store.AuditRecord `json:"history"`
		}{s.WithoutSecrets(), history}
		return show(f.outputFlags, shown, func(w io.Writer) { printSaga(w, shown.View, history) })
	})
}

func printSaga(w io.Writer, view saga.View, history []store.AuditRecord) {
	fmt.Fprintf(w, "Saga\t%s\nStatus\t%s\n", view.ID, view.Status)
	if view.Failure != nil {
		fmt.Fprintf(w, "Failure\t%q at %q: %q\n", view.Failure.Code, view.Failure.Step, view.Failure.Message)
	}
	if view.ParkedReason != "" {
		fmt.Fprintf(w, "Parked\t%q\n", view.ParkedReason)
	}
	if len(view.RemainsToUndo) > 0 {
		fmt.Fprintf(w, "To undo\t%q\n", view.RemainsToUndo)
	}
	fmt.Fprintln(w, "\nSTEP\tKIND\tSTATUS\tPAYMENT")
	for _, step := range view.Steps {
		fmt.Fprintf(w, "%q\t%s\t%s\t%s\n", step.Name, step.Kind, step.Status, step.PaymentID)
	}
	fmt.Fprintln(w, "\nTIME\tSTEP\tCALL\tOUTCOME\tDETAIL")
	for _, step := range view.Steps {
		for _, attempt := range step.Attempts {
			call := "run"
			if attempt.Compensation {
				call = "compensate"
			}
			fmt.Fprintf(w, "%s\t%q\t%s\t%s\t%q\n", attempt.At.Format(time.RFC3339), step.Name, call, attempt.Outcome, attempt.Detail)
		}
	}
	printHistory(w, history)
}

type sagaShow struct{ sagaFlags }

func (c *sagaShow) Run(ctx context.Context) error {
	return c.act(ctx, func(sagas *orchestrator.Orchestrator, ctx context.Context, sagaID id.ID, _ store.Actor) (*saga.Saga, error) {
		return sagas.Any(ctx, sagaID)
	})
}

type sagaCancel struct{ sagaFlags }

func (c *sagaCancel) Run(ctx context.Context) error {
	return c.act(ctx, (*orchestrator.Orchestrator).Cancel)
}

type sagaRetry struct {
	ID  string `arg:"" optional:"" help:"The saga's id."`
	All bool   `help:"Retry every parked saga, such as after an outage."`
	databaseFlags
	outputFlags
}

func (c *sagaRetry) Run(ctx context.Context) error {
	if c.All == (c.ID != "") {
		return errors.New("give either a saga's id or --all")
	}
	if !c.All {
		return sagaFlags{c.ID, c.databaseFlags, c.outputFlags}.act(ctx, (*orchestrator.Orchestrator).Retry)
	}
	return c.with(ctx, func(a *app.App) error {
		retried, err := a.Sagas.RetryParked(ctx, operator())
		if err != nil {
			return fmt.Errorf("after retrying %d sagas: %w", retried, err)
		}
		return show(c.outputFlags, map[string]int{"retried": retried}, func(w io.Writer) { fmt.Fprintf(w, "Retried\t%d\n", retried) })
	})
}

type sagaResolve struct {
	sagaFlags
	Step    string `required:"" placeholder:"NAME" help:"The step that the saga is parked on."`
	Outcome string `required:"" enum:"succeeded,failed" placeholder:"succeeded|failed" help:"Whether the step or compensation has taken effect. Only a pivot can have failed."`
	Result  string `placeholder:"JSON" help:"What later steps are to see as the step's reply."`
	Note    string `required:"" help:"How you know, for the audit log."`
}

func (c *sagaResolve) Run(ctx context.Context) error {
	word := saga.Resolution{Step: c.Step, Succeeded: c.Outcome == "succeeded", Result: []byte(strings.TrimSpace(c.Result)), Note: c.Note}
	return c.act(ctx, func(sagas *orchestrator.Orchestrator, ctx context.Context, sagaID id.ID, by store.Actor) (*saga.Saga, error) {
		return sagas.Resolve(ctx, sagaID, by, word)
	})
}

type sagaList struct {
	Running bool   `help:"List those that are under way instead."`
	Limit   uint16 `default:"100" help:"How many to list."`
	databaseFlags
	outputFlags
}

func (c *sagaList) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		list := a.Sagas.Parked
		if c.Running {
			list = a.Sagas.Running
		}
		sagas, err := list(ctx, int(c.Limit))
		if err != nil {
			return err
		}
		views := make([]saga.View, len(sagas))
		for i, s := range sagas {
			views[i] = s.Summary()
		}
		return show(c.outputFlags, views, func(w io.Writer) {
			fmt.Fprintln(w, "ID\tSTATUS\tCREATED\tSTEP\tPARKED")
			for _, view := range views {
				fmt.Fprintf(w, "%s\t%s\t%s\t%q\t%q\n", view.ID, view.Status, view.CreatedAt.Format(time.RFC3339), view.CurrentStep, view.ParkedReason)
			}
		})
	})
}

type sagaSecret struct {
	merchantFlags
	Roll    bool          `help:"Replace the secret."`
	Overlap time.Duration `default:"24h" help:"With --roll, how long calls carry the old secret's signature too."`
	outputFlags
}

func (c *sagaSecret) Run(ctx context.Context) error {
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		if c.Roll {
			if err := a.Sagas.RollSecret(merchant, operator(), c.Overlap); err != nil {
				return err
			}
			// Once the secret is shown, every node signs with it.
			time.Sleep(orchestrator.SecretLag)
		}
		secret, err := a.Sagas.Secret(ctx, merchant, operator())
		if err != nil {
			return err
		}
		return show(c.outputFlags, map[string]string{"secret": secret}, func(w io.Writer) { fmt.Fprintln(w, secret) })
	})
}
