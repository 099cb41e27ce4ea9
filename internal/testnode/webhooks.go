package testnode

import (
	"net/http"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
)

// WebhookSecret suits every kind of processor.
const WebhookSecret = "00112233445566778899aabbccddeeff"

// HoldWebhooks has the sandbox sign webhooks for the merchant, and keep them for TakeWebhooks. Call it before
// starting nodes.
func (s *Shop) HoldWebhooks() {
	account := *s.Merchant.Processors[0]
	account.Secrets.Webhook = WebhookSecret
	require.NoError(s.T, s.Store.PutProcessor(s.T.Context(), store.System, account))
	require.NoError(s.T, s.Sandbox.Register(sandbox.Endpoint{Face: sandbox.Native, URL: account.WebhookPath(), Secret: WebhookSecret, Held: true}))
}

// Deliver posts a webhook whose URL is a path, and returns the status.
func (c Client) Deliver(webhook sandbox.Webhook) int {
	webhook.URL = c.URL + webhook.URL
	status, err := webhook.Send(c.T.Context())
	assert.NoError(c.T, err)
	return status
}

// Accept delivers webhooks that must be acknowledged. It is safe to call from any goroutine.
func (c Client) Accept(webhooks ...sandbox.Webhook) {
	c.T.Helper()
	for _, webhook := range webhooks {
		assert.Equal(c.T, http.StatusOK, c.Deliver(webhook), "%s", webhook.Body)
	}
}
