package console

import (
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/webhook"
)

func (c *Console) webhookRoutes() {
	const all, one = "/merchants/{merchant}/webhooks", "/merchants/{merchant}/webhooks/{id}"
	page(c, all, "webhooks", func(v *visit) ([]webhook.Endpoint, error) {
		v.Title = "Webhooks"
		return c.Webhooks.Endpoints(v.ctx, v.Merchant.Number, store.Window{Limit: webhook.MaxEndpoints})
	})
	page(c, one, "webhook", c.endpoint)
	c.action(one+"/redeliver", c.redeliver)
	c.action(one+"/enable", c.switchEndpoint(true, "The endpoint is enabled, and carries on from where it stopped."))
	c.action(one+"/disable", c.switchEndpoint(false, "The endpoint is disabled. Its events wait for it."))
}

type endpointPage struct {
	webhook.Endpoint
	Attempts listing[webhook.Attempt]
}

func (c *Console) endpoint(v *visit) (shown endpointPage, err error) {
	v.Title = "Webhook endpoint"
	if shown.Endpoint, err = c.Webhooks.Endpoint(v.ctx, v.Merchant.Number, v.r.PathValue("id")); err != nil {
		return shown, err
	}
	attempts, err := c.Webhooks.Attempts(v.ctx, v.Merchant.Number, webhook.AttemptFilter{Window: v.window(webhook.AttemptPrefix), Endpoint: shown.ID})
	shown.Attempts = paged(attempts, func(a webhook.Attempt) string { return a.ID })
	return shown, err
}

func (c *Console) redeliver(v *visit) (_ string, err error) {
	selection := webhook.Selection{Event: v.field("event")}
	if selection.From, err = parseTime(v.field("from")); err != nil {
		return "", err
	}
	if selection.To, err = parseTime(v.field("to")); err != nil {
		return "", err
	}
	edit, err := c.Webhooks.Redeliver(v.ctx, v.Merchant.Number, v.r.PathValue("id"), selection)
	if err != nil {
		return "", err
	}
	queued, err := edit.Commit(v.actor())
	return "Events to be sent again: " + number(queued.Events) + ".", err
}

func (c *Console) switchEndpoint(enabled bool, done string) deed {
	return func(v *visit) (string, error) {
		return done, store.Retry(v.ctx, func() error {
			edit, err := c.Webhooks.Update(v.ctx, v.Merchant, v.r.PathValue("id"), webhook.Settings{Enabled: &enabled})
			if err == nil {
				_, err = edit.Commit(v.actor())
			}
			return err
		})
	}
}
