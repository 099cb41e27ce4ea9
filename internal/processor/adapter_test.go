package processor_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/catalog"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/testnode"
)

const webhookURL = "https://semel.example/hook"

func (v vendor) adapter(t testing.TB, baseURL string) processor.Adapter {
	adapter, err := catalog.New(v.kind, processor.Config{
		BaseURL: baseURL, Secret: v.secret, WebhookSecret: testnode.WebhookSecret, WebhookURL: webhookURL, Options: v.fast(),
	})
	require.NoError(t, err)
	return adapter
}

func (v vendor) call(kind payment.Kind, orderID, method string) *payment.Call {
	root := payment.Root{}.Derive(v.kind + orderID)
	call := &payment.Call{
		Kind: kind, Root: root, Money: money.Money{Amount: 1000, Currency: money.Currency(v.currency)}, OrderID: orderID,
		Reference: payment.NewReference(payment.DigestOrder("shop", orderID), root), Since: time.Now(),
		Instrument: payment.Instrument{Method: method},
	}
	if v.kind == "toss" {
		call.Instrument.Options = []byte(`{"customerKey":"c1"}`)
	}
	return call
}

// open sends an opening call's steps as the rules would, and returns its last fact.
func open(t testing.TB, adapter processor.Adapter, call *payment.Call) payment.Fact {
	t.Helper()
	for ; ; call.Step++ {
		outcome := adapter.Send(t.Context(), call)
		call.ProcessorReference = cmp.Or(outcome.Evidence.ProcessorReference, call.ProcessorReference)
		if fact := lastFact(t, outcome); fact.Kind != payment.FactPrepared {
			return fact
		}
	}
}

func lastFact(t testing.TB, outcome payment.Outcome) payment.Fact {
	t.Helper()
	require.NotEmpty(t, outcome.Evidence.Facts, "%s %+v", outcome.Note, outcome.Failure)
	return outcome.Evidence.Facts[len(outcome.Evidence.Facts)-1]
}

func following(opening *payment.Call, kind payment.Kind, amount int64) *payment.Call {
	return &payment.Call{
		Kind: kind, Root: opening.Root.Derive(fmt.Sprint(kind, amount)), Money: money.Money{Amount: amount, Currency: opening.Money.Currency},
		Reference: opening.Reference, ProcessorReference: opening.ProcessorReference, OrderID: opening.OrderID, Opening: opening, Since: time.Now(),
	}
}

// exchange is one request as it crossed the wire, and its reply.
type exchange struct {
	Method string      `json:"method"`
	Target string      `json:"target"`
	Header http.Header `json:"header"`
	Body   string      `json:"body"`
	Status int         `json:"-"`
	Reply  string      `json:"reply"`
}

// tap is a sandbox whose traffic is recorded.
type tap struct {
	*sandbox.Sandbox
	url  string
	mu   sync.Mutex
	seen []exchange
}

func newTap(t testing.TB) *tap {
	box, err := sandbox.Open(sandbox.Options{})
	require.NoError(t, err)
	return tapInto(t, box)
}

func tapInto(t testing.TB, box *sandbox.Sandbox) *tap {
	tapped, handler := &tap{Sandbox: box}, box.Handler()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, r)
		tapped.mu.Lock()
		tapped.seen = append(tapped.seen, exchange{r.Method, r.RequestURI, r.Header, string(body), reply.Code, reply.Body.String()})
		tapped.mu.Unlock()
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = w.Write(reply.Body.Bytes())
	}))
	t.Cleanup(func() { _ = box.Close(); server.Close() })
	tapped.url = server.URL
	return tapped
}

func (t *tap) take() []exchange {
	t.mu.Lock()
	defer t.mu.Unlock()
	seen := t.seen
	t.seen = nil
	return seen
}

func eachVendor(t *testing.T, run func(*testing.T, vendor, *tap, processor.Adapter)) {
	for _, v := range vendors {
		t.Run(v.kind, func(t *testing.T) {
			box := newTap(t)
			run(t, v, box, v.adapter(t, box.url))
		})
	}
}

func TestAResendIsTheSameBytes(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor, box *tap, adapter processor.Adapter) {
		call := v.call(payment.Charge, "order", sandbox.MethodOK)
		call.Instrument.Options = []byte(`{"customerKey":"c1","z":{"b":[1,2],"a":"é & ="},"y":true}`)
		first := adapter.Send(t.Context(), call)
		sent := box.take()
		call.InDoubt, call.Since, call.ProcessorReference = true, time.Now().Add(time.Hour), first.Evidence.ProcessorReference
		require.Equal(t, first, v.adapter(t, box.url).Send(t.Context(), call))
		require.Equal(t, sent, box.take())
	})
}

func TestEachProcessorsDecimals(t *testing.T) {
	for _, c := range []struct {
		kind, currency string
		ours           int64
		onTheWire      string
	}{
		{"stripe", "JPY", 500, "amount=500&"}, {"stripe", "ISK", 500, "amount=50000&"}, {"stripe", "MGA", 50000, "amount=500&"},
		{"stripe", "HUF", 50000, "amount=50000&"}, {"stripe", "KWD", 5120, "amount=5120&"}, {"stripe", "CLP", 500, "amount=500&"},
		{"stripe", "MGA", 50001, ""}, {"stripe", "UGX", 500, ""},
		{"adyen", "CLP", 500, `"value":50000}`}, {"adyen", "ISK", 500, `"value":50000}`}, {"adyen", "IDR", 50000, `"value":500}`},
		{"adyen", "CVE", 50000, `"value":500}`}, {"adyen", "KWD", 5123, `"value":5123}`}, {"adyen", "IDR", 50001, ""},
		{"square", "JPY", 500, `"amount":500,`}, {"toss", "KRW", 500, `"amount":500,`}, {"toss", "USD", 500, ""},
	} {
		box, v := newTap(t), vendorOf(c.kind)
		adapter, call := v.adapter(t, box.url), v.call(payment.Charge, "order", sandbox.MethodOK)
		call.Money = money.Money{Amount: c.ours, Currency: money.Currency(c.currency)}
		if c.onTheWire == "" {
			require.Error(t, adapter.Check(call), c)
			continue
		}
		require.NoError(t, adapter.Check(call))
		require.Equal(t, call.Money, open(t, adapter, call).Money, c)
		require.Contains(t, box.take()[0].Body, c.onTheWire, c)
	}
}

func TestOptionsPassThroughButCannotOverride(t *testing.T) {
	for kind, c := range map[string]struct {
		allowed, onTheWire string
		refused            []string
	}{
		"stripe": {`{"shipping":{"name":"A&B"},"off_session":true}`, "shipping%5Bname%5D=A%26B", []string{
			`{"amount":1}`, `{"Currency":"eur"}`, `{"confirm":true}`, `{"capture_method":"manual"}`, `{"metadata":{"semel_reference":"x"}}`,
			`{"metadata[semel_reference]":"x"}`, `{"metadata":""}`, `{"payment_method_options":{"card":{"capture_method":"manual"}}}`,
		}},
		"toss": {`{"customerKey":"c","taxFreeAmount":10}`, `"taxFreeAmount":10`, []string{`{"customerKey":"c","amount":1}`, `{"customerKey":"c","orderId":"x"}`, `{}`}},
		"adyen": {`{"shopperReference":"s"}`, `"shopperReference":"s"`, []string{
			`{"amount":{}}`, `{"reference":"x"}`, `{"merchantAccount":"x"}`, `{"captureDelayHours":5}`, `{"additionalData":{"manualCapture":"true"}}`,
			`{"paymentMethod":{"number":"4111"}}`,
		}},
		"square": {`{"customer_id":"c"}`, `"customer_id":"c"`, []string{
			`{"amount_money":{}}`, `{"tip_money":{}}`, `{"autocomplete":false}`, `{"reference_id":"x"}`, `{"idempotency_key":"x"}`, `{"delay_action":"COMPLETE"}`,
		}},
	} {
		box, v := newTap(t), vendorOf(kind)
		adapter, call := v.adapter(t, box.url), v.call(payment.Charge, "order", sandbox.MethodOK)
		for _, options := range c.refused {
			call.Instrument.Options = []byte(options)
			require.ErrorAs(t, adapter.Check(call), new(*processor.UnsupportedError), options)
		}
		call.Instrument.Options = []byte(c.allowed)
		require.NoError(t, adapter.Check(call))
		require.Equal(t, payment.FactCaptured, open(t, adapter, call).Kind)
		require.Contains(t, box.take()[0].Body, c.onTheWire)
	}
}

func TestSettingsOfTheWrongModeAreRefused(t *testing.T) {
	adyen := map[string]string{"merchant_account": "Shop"}
	for _, c := range []struct {
		kind, cause string
		cfg         processor.Config
	}{
		{"sandbox", "live merchant", processor.Config{Live: true, BaseURL: "https://sandbox.example"}},
		{"stripe", "needs a live secret", processor.Config{Live: true, Secret: "sk_test_1"}},
		{"stripe", "cannot serve a test merchant", processor.Config{Secret: "rk_live_1"}},
		{"stripe", "not the secret", processor.Config{Secret: "pk_test_1"}},
		{"stripe", "https://", processor.Config{Live: true, Secret: "sk_live_1", BaseURL: "http://stripe.example"}},
		{"stripe", "space", processor.Config{Secret: "sk_test_1\r\nX: y"}},
		{"stripe", "no option", processor.Config{Secret: "sk_test_1", Options: map[string]string{"rate": "5"}}},
		{"stripe", "at most 24h", processor.Config{Secret: "sk_test_1", Options: map[string]string{"key_retention": "48h"}}},
		{"toss", "needs a live secret", processor.Config{Live: true, Secret: "test_sk_1"}},
		{"toss", "cannot serve a test merchant", processor.Config{Secret: "live_gsk_1"}},
		{"adyen", "merchant_account", processor.Config{Secret: "AQE1"}},
		{"adyen", "live_url_prefix", processor.Config{Live: true, Secret: "AQE1", Options: adyen}},
		{"adyen", "hexadecimal", processor.Config{Secret: "AQE1", WebhookSecret: "zz", Options: adyen}},
		{"adyen", "test address", processor.Config{Live: true, Secret: "AQE1", BaseURL: "https://checkout-test.adyen.com/v72", Options: adyen}},
		{"adyen", "live address", processor.Config{Secret: "AQE1", BaseURL: "https://a-checkout-live.adyenpayments.com/checkout", Options: adyen}},
		{"square", "test address", processor.Config{Live: true, Secret: "EAAA1", BaseURL: "https://connect.squareupsandbox.com"}},
		{"square", "live address", processor.Config{Secret: "EAAA1", BaseURL: "https://CONNECT.squareup.com:443"}},
	} {
		_, err := catalog.New(c.kind, c.cfg)
		require.ErrorContains(t, err, c.cause, c)
	}
}

func TestOnlySignedWebhooksAreBelieved(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor, box *tap, adapter processor.Adapter) {
		for _, secret := range []string{testnode.WebhookSecret, "abcdef", ""} {
			// The native signer refuses an empty secret, which proves the same.
			_ = box.Register(sandbox.Endpoint{Face: sandbox.Face(v.kind), URL: webhookURL, Secret: secret, Held: true})
			call := v.call(payment.Charge, "order"+secret, sandbox.MethodOK)
			open(t, adapter, call)
			webhook := box.TakeWebhooks()[0]
			notices, err := adapter.(processor.Notifier).ParseWebhook(webhook.Header, webhook.Body, time.Now())
			if v.kind == "toss" {
				require.Equal(t, []processor.Notice{{ID: notices[0].ID, Hint: true, Evidence: payment.Evidence{Reference: call.Reference}}}, notices)
				continue
			}
			if secret != testnode.WebhookSecret {
				require.ErrorIs(t, err, processor.ErrUnverified)
				unset, err := catalog.New(v.kind, processor.Config{BaseURL: box.url, Secret: v.secret, WebhookURL: webhookURL, Options: v.options})
				require.NoError(t, err)
				_, err = unset.(processor.Notifier).ParseWebhook(webhook.Header, webhook.Body, time.Now())
				require.ErrorIs(t, err, processor.ErrUnverified)
				continue
			}
			require.NoError(t, err)
			require.Equal(t, call.Reference, notices[0].Evidence.Reference)
			for _, altered := range [][]byte{bytes.ReplaceAll(webhook.Body, []byte(":1000"), []byte(":1001")), nil} {
				_, err = adapter.(processor.Notifier).ParseWebhook(webhook.Header, altered, time.Now())
				require.ErrorIs(t, err, processor.ErrUnverified)
			}
			if v.kind == "stripe" || v.kind == "sandbox" { // The others sign no time.
				_, err = adapter.(processor.Notifier).ParseWebhook(webhook.Header, webhook.Body, time.Now().Add(time.Hour))
				require.ErrorIs(t, err, processor.ErrUnverified)
			}
		}
	})
}

func TestEventsAboutOtherPaymentsAreLeftOut(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor, box *tap, adapter processor.Adapter) {
		require.NoError(t, box.Register(sandbox.Endpoint{Face: sandbox.Face(v.kind), URL: webhookURL, Secret: testnode.WebhookSecret, Held: true}))
		call := v.call(payment.Charge, "order", sandbox.MethodOK)
		call.Reference = "till-4-sale-17"
		open(t, adapter, call)
		webhook := box.TakeWebhooks()[0]
		notices, err := adapter.(processor.Notifier).ParseWebhook(webhook.Header, webhook.Body, time.Now())
		require.NoError(t, err)
		require.Empty(t, notices)
	})
}

func TestListsAndSettlementsCrossPages(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor, box *tap, adapter processor.Adapter) {
		lister, lists := adapter.(processor.Lister)
		if !lists {
			t.Skip("Adyen has no list")
		}
		count := 105
		if v.kind == "toss" || v.kind == "sandbox" {
			count = 1005
		}
		var references []string
		var last *payment.Call
		for i := range count {
			last = v.call(payment.Charge, fmt.Sprint("order-", i), sandbox.MethodOK)
			open(t, adapter, last)
			references = append(references, last.Reference)
		}
		refundID := lastFact(t, adapter.Send(t.Context(), following(last, payment.Refund, 300))).ID
		from, to := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)

		var listed []string
		for found, err := range lister.Payments(t.Context(), from, to) {
			require.NoError(t, err)
			require.Equal(t, payment.FactCaptured, found.Evidence.Facts[0].Kind)
			listed = append(listed, found.Evidence.Reference)
		}
		require.Equal(t, slices.Sorted(slices.Values(references)), slices.Sorted(slices.Values(listed)))
		for found := range lister.Payments(t.Context(), from.Add(-time.Hour), from) {
			t.Fatal("outside the period:", found)
		}
		if v.kind == "sandbox" {
			return // Its statements are tested with reconciliation.
		}

		var file bytes.Buffer
		require.NoError(t, adapter.(processor.Settler).Settlements(t.Context(), from, to, &file))
		gross, fees := map[statement.Kind]int64{}, int64(0)
		summary, err := statement.Read(t.Context(), &file, statement.Options{}, func(line statement.Line) error {
			gross[line.Kind], fees = gross[line.Kind]+line.Gross, fees+line.Fee
			if line.Kind == statement.Refund {
				require.Equal(t, []string{last.ProcessorReference, refundID}, []string{line.PaymentID, line.OperationID})
			}
			return nil
		})
		require.NoError(t, err)
		require.Empty(t, summary.Warnings)
		require.Equal(t, []int64{int64(count) * 1000, -300, int64(count) * 29}, []int64{gross[statement.Charge], gross[statement.Refund], fees})
	})
}
