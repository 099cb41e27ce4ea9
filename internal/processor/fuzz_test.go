package processor_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testnode"
)

func FuzzSandboxWebhook(f *testing.F) { fuzzWebhook(f, "sandbox", "Webhook-Signature", signStandard) }
func FuzzStripeWebhook(f *testing.F)  { fuzzWebhook(f, "stripe", "Stripe-Signature", signStripe) }
func FuzzAdyenWebhook(f *testing.F)   { fuzzWebhook(f, "adyen", "", signAdyen) }
func FuzzTossWebhook(f *testing.F)    { fuzzWebhook(f, "toss", "", signNothing) }
func FuzzSquareWebhook(f *testing.F) {
	fuzzWebhook(f, "square", "X-Square-Hmacsha256-Signature", signSquare)
}

// signer makes a delivery of any body that its processor could have sent, since a fuzzer finds no signature.
type signer func(secret string, body []byte) (http.Header, []byte)

var (
	signedAt      = time.Unix(1_800_000_000, 0)
	sampleAmounts = regexp.MustCompile(`:[14]00\b`)
)

func mac(key []byte, text string) []byte {
	sum := hmac.New(sha256.New, key)
	sum.Write([]byte(text))
	return sum.Sum(nil)
}

func signNothing(_ string, body []byte) (http.Header, []byte) { return http.Header{}, body }

func signStandard(secret string, body []byte) (http.Header, []byte) {
	signature := base64.StdEncoding.EncodeToString(mac([]byte(secret), fmt.Sprintf("evt.%d.%s", signedAt.Unix(), body)))
	return http.Header{"Webhook-Id": {"evt"}, "Webhook-Timestamp": {fmt.Sprint(signedAt.Unix())}, "Webhook-Signature": {"v1," + signature}}, body
}

func signStripe(secret string, body []byte) (http.Header, []byte) {
	signature := mac([]byte(secret), fmt.Sprintf("%d.%s", signedAt.Unix(), body))
	return http.Header{"Stripe-Signature": {fmt.Sprintf("t=%d,v1=%x", signedAt.Unix(), signature)}}, body
}

func signSquare(secret string, body []byte) (http.Header, []byte) {
	return http.Header{"X-Square-Hmacsha256-Signature": {base64.StdEncoding.EncodeToString(mac([]byte(secret), webhookURL+string(body)))}}, body
}

func signAdyen(secret string, body []byte) (http.Header, []byte) {
	var delivery struct {
		Items []struct {
			Item wire.Object `json:"NotificationRequestItem"`
		} `json:"notificationItems"`
	}
	if json.Unmarshal(body, &delivery) != nil {
		return http.Header{}, nil
	}
	key, _ := hex.DecodeString(secret)
	for _, wrapped := range delivery.Items {
		if item := wrapped.Item; item != nil {
			amount := wire.ObjectOf(item["amount"])
			signature := mac(key, strings.Join([]string{
				item.Text("pspReference"), item.Text("originalReference"), item.Text("merchantAccountCode"), item.Text("merchantReference"),
				string(amount["value"]), amount.Text("currency"), item.Text("eventCode"), item.Text("success"),
			}, ":"))
			item["additionalData"] = wire.JSON(map[string][]byte{"hmacSignature": signature})
		}
	}
	return http.Header{}, wire.JSON(delivery)
}

// sampleWebhooks are those of a payment to which everything happens.
func sampleWebhooks(f *testing.F, v vendor) (*payment.Call, processor.Notifier, []sandbox.Webhook) {
	box := newTap(f)
	adapter := v.adapter(f, box.url)
	require.NoError(f, box.Register(sandbox.Endpoint{Face: sandbox.Face(v.kind), URL: webhookURL, Secret: testnode.WebhookSecret, Held: true}))
	call := v.call(payment.Charge, "order", sandbox.MethodOK)
	open(f, adapter, call)
	refund, err := box.Refund(call.ProcessorReference, 100)
	require.NoError(f, err)
	require.NoError(f, box.FailRefund(refund))
	dispute, err := box.OpenDispute(call.ProcessorReference, 400)
	require.NoError(f, err)
	require.NoError(f, box.CloseDispute(dispute, true))
	notifier, _ := adapter.(processor.Notifier)
	return call, notifier, box.TakeWebhooks()
}

func fuzzWebhook(f *testing.F, kind, signatureHeader string, sign signer) {
	call, adapter, samples := sampleWebhooks(f, vendorOf(kind))
	for _, sample := range samples {
		header, body := sign(testnode.WebhookSecret, sample.Body)
		notices, err := adapter.ParseWebhook(header, body, signedAt)
		require.NoError(f, err, "the signer is wrong")
		require.NotEmpty(f, notices)
		forged, _ := sign("abcdef", sample.Body)
		f.Add(sample.Body, forged.Get(signatureHeader))
		// Random bytes seldom make the amounts that matter.
		for _, amount := range []string{"-100", "0", "1001", "9223372036854775807", "null"} {
			f.Add(sampleAmounts.ReplaceAll(sample.Body, []byte(":"+amount)), "")
		}
	}

	f.Fuzz(func(t *testing.T, body []byte, signature string) {
		header, forged := sign("abcdef", body)
		guessed := maps.Clone(header)
		guessed.Set(signatureHeader, signature)
		for _, header := range []http.Header{header, guessed} {
			notices, _ := adapter.ParseWebhook(header, forged, signedAt)
			for _, notice := range notices {
				require.True(t, kind == "toss" && notice.Hint && notice.Evidence.Facts == nil, "a forgery was believed: %+v", notice)
			}
		}

		header, signed := sign(testnode.WebhookSecret, body)
		notices, _ := adapter.ParseWebhook(header, signed, signedAt)
		for _, notice := range notices {
			_, err := json.Marshal(notice)
			require.NoError(t, err, "it cannot be stored")
			requireHarmless(t, call, notice.Evidence)
		}
	})
}

// requireHarmless applies evidence, twice, to a new payment and to a captured one.
func requireHarmless(t *testing.T, call *payment.Call, evidence payment.Evidence) {
	evidence.Reference = ""
	captured := payment.Evidence{Facts: []payment.Fact{{Kind: payment.FactCaptured, Money: call.Money}}}
	for _, history := range [][]payment.Evidence{{evidence, evidence}, {captured, evidence, evidence}} {
		p := payment.Open(payment.Terms{ID: id.Earliest(signedAt), Attempt: 1, Money: call.Money, Root: call.Root}, call.Instrument, payment.Ticket{})
		for _, news := range history {
			transition := payment.Begin(p, payment.Conditions{Now: signedAt, KeyRetention: time.Hour, HoldLifetime: time.Hour, ActionLifetime: time.Hour, NoCalls: true})
			_ = transition.Apply(news) // What does not fit is refused.
			for _, entry := range transition.Conclude().Entries {
				require.Positive(t, entry.Money.Amount)
				require.Equal(t, call.Money.Currency, entry.Money.Currency)
			}
			p = transition.Payment
			view := p.View()
			require.True(t, 0 <= view.AmountRefunded && view.AmountRefunded <= view.AmountCaptured && view.AmountCaptured <= view.Amount, "%+v", view)
			require.GreaterOrEqual(t, view.AmountDisputed, int64(0))
		}
	}
}
