// The Go client's side of the shared cases: one command a line in, one outcome a line out.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"net/http"
	"os"
	"time"

	"github.com/semel/semel/client"
)

type command struct {
	URL, APIKey, Call, ID, Secret, Payload string
	Key                                    *string
	Input                                  json.RawMessage
	Headers                                map[string]string
	TimeoutMs, AttemptTimeoutMs            time.Duration
}

func main() {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var c command
		if in.Decode(&c) != nil {
			return
		}
		_ = out.Encode(describe(run(context.Background(), c)))
	}
}

func run(ctx context.Context, c command) (any, error) {
	semel, err := client.New(client.Config{
		URL: c.URL, APIKey: c.APIKey,
		Timeout: c.TimeoutMs * time.Millisecond, AttemptTimeout: c.AttemptTimeoutMs * time.Millisecond,
	})
	if err != nil {
		return nil, err
	}
	var options []client.Option
	if c.Key != nil {
		options = append(options, client.WithKey(*c.Key))
	}
	switch c.Call {
	case "create_payment":
		return semel.CreatePayment(ctx, input[client.CreatePaymentRequest](c), options...)
	case "create_saga":
		return semel.CreateSaga(ctx, input[client.CreateSagaRequest](c), options...)
	case "create_webhook_endpoint":
		return semel.CreateWebhookEndpoint(ctx, input[client.CreateWebhookEndpointRequest](c), options...)
	case "import_statement":
		return semel.ImportStatement(ctx, []byte(c.Payload), input[client.ImportStatementQuery](c), options...)
	case "list_statements":
		return collect(semel.ListStatements(ctx, input[client.ListStatementsQuery](c)))
	case "get_payment":
		return semel.GetPayment(ctx, c.ID)
	case "capture_payment":
		return semel.CapturePayment(ctx, c.ID, input[client.AmountRequest](c), options...)
	case "create_refund":
		return semel.CreateRefund(ctx, c.ID, input[client.AmountRequest](c), options...)
	case "list_payments":
		return collect(semel.ListPayments(ctx, input[client.ListPaymentsQuery](c)))
	case "list_events":
		return collect(semel.ListEvents(ctx, input[client.ListEventsQuery](c)))
	case "verify_webhook":
		header := http.Header{}
		for name, value := range c.Headers {
			header.Set(name, value)
		}
		event, err := client.VerifyWebhook(c.Secret, header, []byte(c.Payload))
		if err != nil {
			return nil, err
		}
		if refund, err := event.Refund(); refund != nil || err != nil {
			return refund, err
		}
		return event.Payment()
	case "cancel_payment":
		return semel.CancelPayment(ctx, c.ID, options...)
	}
	panic(c.Call)
}

func input[T any](c command) (value T) {
	if err := json.Unmarshal(c.Input, &value); err != nil {
		panic(err)
	}
	return value
}

func collect[T any](items iter.Seq2[T, error]) (all []T, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

func describe(value any, err error) map[string]any {
	if refusal, ok := errors.AsType[*client.APIError](err); ok {
		kind := "api"
		if errors.Is(err, client.ErrDeclined) {
			kind = "declined"
		}
		return map[string]any{"error": kind, "status": refusal.Status, "code": refusal.Code, "key": refusal.IdempotencyKey, "value": refusal.Payment}
	}
	if unsettled, ok := errors.AsType[*client.UnsettledError](err); ok {
		return map[string]any{"error": "unsettled", "key": unsettled.IdempotencyKey, "value": unsettled.Pending}
	}
	if errors.Is(err, client.ErrWebhookVerification) {
		return map[string]any{"error": "webhook"}
	}
	if err != nil {
		return map[string]any{"error": "usage", "code": err.Error()}
	}
	return map[string]any{"value": value}
}
