package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/webhook"
)

func init() {
	register[webhookCommand](groupOperate, "webhook", "Manage a merchant's webhook endpoints, read their attempts and redeliver.")
}

type webhookCommand struct {
	Add       webhookAdd       `cmd:"" help:"Have events from now on sent to a URL."`
	List      webhookList      `cmd:"" help:"List endpoints, and how far behind they are."`
	Attempts  webhookAttempts  `cmd:"" help:"Show an endpoint's attempts, newest first."`
	Redeliver webhookRedeliver `cmd:"" help:"Send one event, or a range, again."`
	Rotate    webhookRotate    `cmd:"" help:"Give an endpoint a new secret."`
	Enable    webhookEnable    `cmd:"" help:"Carry on from where an endpoint stopped."`
	Disable   webhookDisable   `cmd:"" help:"Stop sending to an endpoint."`
	Delete    webhookDelete    `cmd:"" help:"Delete an endpoint."`
}

type endpointFlags struct {
	ID string `arg:"" help:"The endpoint's id."`
	merchantFlags
	outputFlags
}

type endpointEdit = webhook.Edit[webhook.Endpoint]

func editEndpoint(ctx context.Context, flags merchantFlags, output outputFlags, prepare func(*app.App, *store.Merchant) (endpointEdit, error)) error {
	return flags.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		edit, err := prepare(a, merchant)
		if err != nil {
			return err
		}
		endpoint, err := edit.Commit(operator())
		if err != nil {
			return err
		}
		return show(output, endpoint, func(w io.Writer) {
			printEndpoints(w, endpoint)
			if endpoint.Secret != "" {
				fmt.Fprintf(w, "\nThe signing secret is shown only now: %s\n", endpoint.Secret)
			}
		})
	})
}

func printEndpoints(w io.Writer, endpoints ...webhook.Endpoint) {
	fmt.Fprintln(w, "ID\tURL\tEVENTS\tBACKLOG\tRETRYING\tSTATUS")
	for _, e := range endpoints {
		fmt.Fprintf(w, "%s\t%q\t%s\t%d\t%d\t%s\n", e.ID, e.URL, cmp.Or(strings.Join(e.Events, ","), "*"), e.Backlog, e.Retrying,
			strings.TrimSuffix(e.Status+": "+e.DisabledReason, ": "))
	}
}

type webhookAdd struct {
	URL    string   `arg:"" help:"Where to POST the events."`
	Events []string `placeholder:"TYPE" help:"Types such as payment.captured or refund.* (default: all)."`
	app.EgressConfig
	merchantFlags
	outputFlags
}

func (c *webhookAdd) Run(ctx context.Context) error {
	return editEndpoint(ctx, c.merchantFlags, c.outputFlags, func(a *app.App, merchant *store.Merchant) (endpointEdit, error) {
		a.Egress.Allowed = c.EgressAllow
		return a.Webhooks.Create(ctx, merchant, c.URL, c.Events)
	})
}

type webhookList struct {
	merchantFlags
	outputFlags
}

func (c *webhookList) Run(ctx context.Context) error {
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		endpoints, err := a.Webhooks.Endpoints(ctx, merchant.Number, store.Window{Limit: 1000})
		if err != nil {
			return err
		}
		return show(c.outputFlags, endpoints, func(w io.Writer) { printEndpoints(w, endpoints...) })
	})
}

type webhookAttempts struct {
	endpointFlags
	Event string `placeholder:"ID" help:"Only attempts for this event."`
	Limit uint16 `default:"50" help:"How many to show."`
}

func (c *webhookAttempts) Run(ctx context.Context) error {
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		attempts, err := a.Webhooks.Attempts(ctx, merchant.Number, webhook.AttemptFilter{Window: store.Window{Limit: int(c.Limit)}, Endpoint: c.ID, Event: c.Event})
		if err != nil {
			return err
		}
		return show(c.outputFlags, attempts, func(w io.Writer) {
			fmt.Fprintln(w, "TIME\tEVENT\tTYPE\tTRY\tMS\tREPLY")
			for _, attempt := range attempts {
				fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\t%s\n", attempt.CreatedAt.Format(time.RFC3339), attempt.Event, attempt.EventType,
					attempt.Number, attempt.DurationMs, strings.TrimPrefix(fmt.Sprint(attempt.ResponseStatus, " ", attempt.Detail), "0 "))
			}
		})
	})
}

type webhookRedeliver struct {
	endpointFlags
	Event string    `placeholder:"ID" help:"One event."`
	From  time.Time `placeholder:"TIME" help:"The start of a range, such as 2027-01-02T15:00:00Z."`
	To    time.Time `placeholder:"TIME" help:"Its end (default: now)."`
}

func (c *webhookRedeliver) Run(ctx context.Context) error {
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		edit, err := a.Webhooks.Redeliver(ctx, merchant.Number, c.ID, webhook.Selection{Event: c.Event, From: c.From, To: c.To})
		if err != nil {
			return err
		}
		queued, err := edit.Commit(operator())
		if err != nil {
			return err
		}
		return show(c.outputFlags, queued, func(w io.Writer) { fmt.Fprintf(w, "Queued %d events for %s\n", queued.Events, queued.Endpoint) })
	})
}

type webhookRotate struct {
	endpointFlags
	Overlap time.Duration `default:"24h" help:"How long the old secret signs as well."`
}

func (c *webhookRotate) Run(ctx context.Context) error {
	return editEndpoint(ctx, c.merchantFlags, c.outputFlags, func(a *app.App, merchant *store.Merchant) (endpointEdit, error) {
		return a.Webhooks.Rotate(ctx, merchant.Number, c.ID, c.Overlap)
	})
}

type (
	webhookEnable  struct{ endpointFlags }
	webhookDisable struct{ endpointFlags }
	webhookDelete  struct{ endpointFlags }
)

func (c *webhookEnable) Run(ctx context.Context) error  { return c.setEnabled(ctx, true) }
func (c *webhookDisable) Run(ctx context.Context) error { return c.setEnabled(ctx, false) }

func (f endpointFlags) setEnabled(ctx context.Context, enabled bool) error {
	return editEndpoint(ctx, f.merchantFlags, f.outputFlags, func(a *app.App, merchant *store.Merchant) (endpointEdit, error) {
		return a.Webhooks.Update(ctx, merchant, f.ID, webhook.Settings{Enabled: &enabled})
	})
}

func (c *webhookDelete) Run(ctx context.Context) error {
	return editEndpoint(ctx, c.merchantFlags, c.outputFlags, func(a *app.App, merchant *store.Merchant) (endpointEdit, error) {
		return a.Webhooks.Delete(ctx, merchant.Number, c.ID)
	})
}
