//go:build integration

package processor_test

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

// Our faces share our mistakes, so these tests hold the adapters against what others wrote.

// recordLife makes every kind of request that an adapter has, and returns them with the webhooks that they caused.
func recordLife(t *testing.T, v vendor) (requests, webhooks []exchange) {
	box := newTap(t)
	adapter := v.adapter(t, box.url)
	require.NoError(t, box.Register(sandbox.Endpoint{Face: sandbox.Face(v.kind), URL: webhookURL, Secret: testnode.WebhookSecret, Held: true}))

	held := v.call(payment.Authorize, "held", sandbox.MethodOK)
	held.Description, held.Instrument.ReturnURL = "Two teas", "https://shop.example/back"
	open(t, adapter, held)
	lastFact(t, adapter.Send(t.Context(), following(held, payment.Capture, 600)))
	lastFact(t, adapter.Send(t.Context(), following(held, payment.Refund, 200)))
	_, err := box.OpenDispute(held.ProcessorReference, 100)
	require.NoError(t, err)
	adapter.LookUp(t.Context(), held)

	voided := v.call(payment.Authorize, "voided", sandbox.MethodOK)
	open(t, adapter, voided)
	lastFact(t, adapter.Send(t.Context(), following(voided, payment.Void, 1000)))

	chosen := v.call(payment.Charge, "chosen", "")
	open(t, adapter, chosen)
	chosen.Step, chosen.Instrument = 1, payment.Instrument{Method: sandbox.Method3DS, Chosen: true, ReturnURL: "https://shop.example/back"}
	open(t, adapter, chosen)
	if v.kind == "adyen" {
		chosen.Step, chosen.Instrument.Details = 2, wire.JSON(map[string]string{"redirectResult": chosen.Reference})
		open(t, adapter, chosen)
	}

	abandoned := v.call(payment.Charge, "abandoned", sandbox.MethodOK)
	abandoned.InDoubt = true
	adapter.Send(t.Context(), following(abandoned, payment.Void, 1000))

	if lister, lists := adapter.(processor.Lister); lists {
		from, to := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
		for _, err := range lister.Payments(t.Context(), from, to) {
			require.NoError(t, err)
		}
		require.NoError(t, adapter.(processor.Settler).Settlements(t.Context(), from, to, io.Discard))
	}
	for _, webhook := range box.TakeWebhooks() {
		_, err := adapter.(processor.Notifier).ParseWebhook(webhook.Header, webhook.Body, time.Now())
		require.NoError(t, err)
		webhooks = append(webhooks, exchange{Header: webhook.Header, Body: string(webhook.Body)})
	}
	return box.take(), webhooks
}

func TestTheVendorsSDKsAgree(t *testing.T) {
	t.Parallel()
	python := testenv.Need(t, "processors-python")
	for _, kind := range []string{"stripe", "adyen", "square"} {
		requests, webhooks := recordLife(t, vendorOf(kind))
		check := exec.CommandContext(t.Context(), python, "testdata/check_with_sdks.py")
		record := wire.JSON(wire.Object{
			"kind": wire.JSON(kind), "secret": wire.JSON(testnode.WebhookSecret), "url": wire.JSON(webhookURL),
			"exchanges": wire.JSON(requests), "webhooks": wire.JSON(webhooks),
		})
		check.Stdin = bytes.NewReader(record)
		output, err := check.CombinedOutput()
		require.NoError(t, err, "%s: %s", kind, output)
	}
}

// startServer runs a program until the test ends, and returns the address that it prints after marker.
func startServer(t *testing.T, command *exec.Cmd, marker string) string {
	_, address, _ := strings.Cut(testenv.Serve(t, command, marker), marker)
	return "http://" + strings.TrimSpace(address)
}

const listeningAt = "Listening for HTTP at address: "

func send(t *testing.T, base string, e exchange) (int, wire.Object) {
	request, err := http.NewRequestWithContext(t.Context(), e.Method, base+e.Target, strings.NewReader(e.Body))
	require.NoError(t, err)
	request.Header = e.Header
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, wire.ObjectOf(body)
}

func TestStripeMockAcceptsEveryRequest(t *testing.T) {
	t.Parallel()
	mock := startServer(t, exec.Command(testenv.Need(t, "stripe-mock"), "-http-addr", "127.0.0.1:0", "-https-addr", "127.0.0.1:0", "-strict-version-check"), listeningAt)
	v := vendorOf("stripe")
	requests, _ := recordLife(t, v)
	for _, request := range requests {
		status, reply := send(t, mock, request)
		require.Equal(t, http.StatusOK, status, "%s %s: %s", request.Target, request.Body, reply["error"])
	}
	requests[0].Body += "&no_such_field=1"
	status, _ := send(t, mock, requests[0])
	require.Equal(t, http.StatusBadRequest, status, "it does check")

	// Its replies are Stripe's own samples, with every field.
	adapter, call := v.adapter(t, mock), v.call(payment.Charge, "order", "")
	outcome := adapter.Send(t.Context(), call)
	require.Equal(t, payment.Answered, outcome.Verdict, outcome.Note)
	call.ProcessorReference = outcome.Evidence.ProcessorReference
	require.Equal(t, payment.Answered, adapter.LookUp(t.Context(), call).Verdict)
	require.Equal(t, payment.FactRefunded, lastFact(t, adapter.Send(t.Context(), following(call, payment.Refund, 100))).Kind)
	require.NoError(t, adapter.(processor.Settler).Settlements(t.Context(), time.Now(), time.Now(), io.Discard))
}

func TestAPaymentsLifeAtLocalstripe(t *testing.T) {
	t.Parallel()
	base := startServer(t, exec.Command(testenv.Need(t, "processors-python"), "testdata/serve_localstripe.py"), listeningAt)
	v := vendorOf("stripe")
	adapter := v.adapter(t, base)
	start := func(kind payment.Kind, order, testCard string) (*payment.Call, payment.Fact) {
		_, method := send(t, base, exchange{
			Method: http.MethodPost, Target: "/v1/payment_methods",
			Header: http.Header{"Authorization": {"Bearer " + v.secret}, "Content-Type": {"application/x-www-form-urlencoded"}},
			Body:   url.Values{"type": {"card"}, "card[number]": {testCard}, "card[exp_month]": {"1"}, "card[exp_year]": {"2050"}, "card[cvc]": {"123"}}.Encode(),
		})
		call := v.call(kind, order, method.Text("id"))
		// localstripe predates automatic_payment_methods.
		call.Instrument.Options = []byte(`{"payment_method_types":["card"]}`)
		return call, open(t, adapter, call)
	}
	const approved, declined, challenged = "4242424242424242", "4000000000000341", "4000002760003184"

	call, fact := start(payment.Charge, "charged", approved)
	require.Equal(t, []any{payment.FactCaptured, call.Money}, []any{fact.Kind, fact.Money})
	refund := following(call, payment.Refund, 300)
	fact = lastFact(t, adapter.Send(t.Context(), refund))
	require.Equal(t, []any{payment.FactRefunded, refund.Money}, []any{fact.Kind, fact.Money})
	require.Equal(t, fact, lastFact(t, adapter.LookUp(t.Context(), refund)))

	// A cancel that comes too late reports the charge.
	require.Equal(t, payment.FactCaptured, lastFact(t, adapter.Send(t.Context(), following(call, payment.Void, 1000))).Kind)

	call, fact = start(payment.Authorize, "captured", approved)
	require.Equal(t, payment.FactAuthorized, fact.Kind)
	require.Equal(t, payment.FactCaptured, lastFact(t, adapter.Send(t.Context(), following(call, payment.Capture, 1000))).Kind)

	call, fact = start(payment.Charge, "declined", declined)
	require.Equal(t, []any{payment.FactDeclined, true}, []any{fact.Kind, fact.StillPayable})
	require.Equal(t, payment.FactVoided, lastFact(t, adapter.Send(t.Context(), following(call, payment.Void, 1000))).Kind)

	_, fact = start(payment.Charge, "challenged", challenged)
	require.Equal(t, "stripe_next_action", fact.Action.Type)
	require.NotEmpty(t, fact.Action.ClientSecret)
}
