//go:build live

package processor_test

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/catalog"
	"github.com/semel/semel/internal/processor/wire"
)

// TestLive runs against each processor's own test environment, with the credentials in SEMEL_LIVE_*.
// Accounts are made as for a test merchant, so a live secret is refused.
func TestLive(t *testing.T) {
	for kind, instrument := range map[string]payment.Instrument{
		"stripe": {Method: "pm_card_visa"},
		"square": {Method: "cnon:card-nonce-ok"},
		"adyen": {Method: `{"type":"scheme","encryptedCardNumber":"test_4111111111111111","encryptedExpiryMonth":"test_03",` +
			`"encryptedExpiryYear":"test_2030","encryptedSecurityCode":"test_737"}`},
		// Toss has no fixed test token: SEMEL_LIVE_TOSS_METHOD is a billing key.
		"toss": {Options: wire.JSON(map[string]string{"customerKey": os.Getenv("SEMEL_LIVE_TOSS_CUSTOMER_KEY")})},
	} {
		t.Run(kind, func(t *testing.T) {
			prefix, v := "SEMEL_LIVE_"+strings.ToUpper(kind), vendorOf(kind)
			cfg := processor.Config{Secret: os.Getenv(prefix + "_SECRET"), BaseURL: os.Getenv(prefix + "_BASE_URL")}
			if cfg.Secret == "" {
				t.Skip(prefix + "_SECRET is not set")
			}
			if kind == "adyen" {
				cfg.Options = map[string]string{"merchant_account": os.Getenv(prefix + "_MERCHANT_ACCOUNT")}
			}
			adapter, err := catalog.New(kind, cfg)
			require.NoError(t, err)
			if method := os.Getenv(prefix + "_METHOD"); method != "" {
				instrument.Method = method
			}
			start := func(kind payment.Kind, want payment.FactKind) *payment.Call {
				call := v.call(kind, "semel-live-"+rand.Text(), "")
				call.Instrument = instrument
				require.NoError(t, adapter.Check(call))
				require.Equal(t, want, open(t, adapter, call).Kind)
				first := call.ProcessorReference
				call.Step, call.ProcessorReference = 0, ""
				open(t, adapter, call)
				require.Equal(t, first, call.ProcessorReference, "a resend made another payment")
				return call
			}
			twice := func(call *payment.Call, want ...payment.FactKind) {
				first := lastFact(t, adapter.Send(t.Context(), call))
				require.Contains(t, want, first.Kind)
				require.Equal(t, first.ID, lastFact(t, adapter.Send(t.Context(), call)).ID, "a resend acted again")
			}

			charged := start(payment.Charge, payment.FactCaptured)
			if !v.noLookUp {
				require.Equal(t, charged.Money, lastFact(t, adapter.LookUp(t.Context(), charged)).Money)
			}
			twice(following(charged, payment.Refund, 300), payment.FactRefunded, payment.FactRefundPending)
			if !v.noHolds {
				twice(following(start(payment.Authorize, payment.FactAuthorized), payment.Capture, 600), payment.FactCaptured, payment.FactCapturePending)
				twice(following(start(payment.Authorize, payment.FactAuthorized), payment.Void, 1000), payment.FactVoided, payment.FactVoidPending)
			}
		})
	}
}
