// Package adyen is the adapter for Adyen's Checkout API. Adyen has no look-up, and tells the outcome of a capture,
// cancel or refund by webhook only.
package adyen

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

const apiVersion = "/v72"

var (
	decimals  = wire.Decimals{"CLP": 2, "ISK": 2, "IDR": 0, "CVE": 0}
	versioned = regexp.MustCompile(`/v\d+$`)
	urlPrefix = regexp.MustCompile(`^[A-Za-z0-9-]+$`)
)

type adapter struct {
	*wire.Client
	merchantAccount string
	hmacKey         []byte
}

// New takes the options merchant_account and, for a live merchant, live_url_prefix.
func New(cfg processor.Config) (processor.Adapter, error) {
	if err := errors.Join(wire.CheckSecret(cfg, nil, []string{"test_", "live_"}), wire.CheckHost(cfg, "-live.adyenpayments.com", "-test.adyen.com")); err != nil {
		return nil, err
	}
	a := &adapter{merchantAccount: cfg.Options["merchant_account"]}
	if a.merchantAccount == "" {
		return nil, errors.New("give the merchant account's code as the option merchant_account")
	}
	var err error
	if a.hmacKey, err = hex.DecodeString(cfg.WebhookSecret); err != nil {
		return nil, errors.New("the webhook secret must be the HMAC key, in hexadecimal")
	}
	if cfg.BaseURL, err = baseURL(cfg); err != nil {
		return nil, err
	}
	a.Client, err = wire.New(cfg, wire.Profile{
		Header: http.Header{"X-API-Key": {cfg.Secret}}, Rate: 100, Concurrency: 200, Options: []string{"merchant_account", "live_url_prefix"},
		// Adyen keeps a hold for 28 days, but Mastercard for 7.
		Traits: processor.Traits{KeyRetention: 7 * 24 * time.Hour, HoldLifetime: 7 * 24 * time.Hour, ActionLifetime: time.Hour},
	})
	return a, err
}

func baseURL(cfg processor.Config) (string, error) {
	prefix := cfg.Options["live_url_prefix"]
	switch given := strings.TrimRight(cfg.BaseURL, "/"); {
	case prefix != "" && !cfg.Live:
		return "", errors.New("a test merchant cannot have the option live_url_prefix")
	case versioned.MatchString(given):
		return given, nil
	case given != "":
		return given + apiVersion, nil
	case !cfg.Live:
		return "https://checkout-test.adyen.com" + apiVersion, nil
	case !urlPrefix.MatchString(prefix):
		return "", errors.New("a live merchant needs the option live_url_prefix, such as 1797a841fbb37ca7-AdyenDemo")
	default:
		return "https://" + prefix + "-checkout-live.adyenpayments.com/checkout" + apiVersion, nil
	}
}

type amount struct {
	Currency string `json:"currency"`
	Value    int64  `json:"value"`
}

func amountOf(m money.Money) amount { return amount{string(m.Currency), decimals.Theirs(m)} }

func (a amount) money() money.Money { return decimals.Ours(a.Value, a.Currency) }

func (a *adapter) Send(ctx context.Context, call *payment.Call) payment.Outcome {
	switch {
	case call.Kind == payment.Capture:
		return a.modify(ctx, call, "/captures", payment.FactCapturePending)
	case call.Kind == payment.Refund:
		return a.modify(ctx, call, "/refunds", payment.FactRefundPending)
	case call.Kind != payment.Void:
		return a.open(ctx, call)
	case call.ProcessorReference != "":
		return a.modify(ctx, call, "/cancels", payment.FactVoidPending)
	case wire.Untried(call) && paymentMethod(call.Opening) == nil:
		return wire.Fact(payment.Fact{Kind: payment.FactVoided})
	default:
		return a.cancelByReference(ctx, call)
	}
}

type modification struct {
	MerchantAccount  string `json:"merchantAccount"`
	Reference        string `json:"reference"`
	PaymentReference string `json:"paymentReference,omitzero"`
	Amount           amount `json:"amount,omitzero"`
}

// receipt is Adyen's acknowledgement of a modification.
type receipt struct {
	PSPReference string `json:"pspReference"`
	Status       string `json:"status"`
}

func readReceipt(reply wire.Reply) (receipt, bool) {
	made, ok := wire.Decode[receipt](reply)
	return made, ok && reply.OK() && made.Status == "received"
}

func (a *adapter) modify(ctx context.Context, call *payment.Call, action string, pending payment.FactKind) payment.Outcome {
	request := modification{MerchantAccount: a.merchantAccount, Reference: call.Operation()}
	if call.Kind != payment.Void {
		request.Amount = amountOf(call.Money)
	}
	reply := wire.PostJSON(ctx, a.Client, "/payments/"+url.PathEscape(call.ProcessorReference)+action, call.Key(""), request)
	if made, ok := readReceipt(reply); ok {
		return wire.Fact(payment.Fact{Kind: pending, ID: made.PSPReference, Operation: call.Operation(), Money: call.Money})
	}
	return refusal(reply)
}

// cancelByReference is acknowledged whether or not a payment exists. It carries the payment's reference as its own,
// which is all that its webhook can be matched on.
func (a *adapter) cancelByReference(ctx context.Context, call *payment.Call) payment.Outcome {
	reply := wire.PostJSON(ctx, a.Client, "/cancels", call.Key("by reference"), modification{
		MerchantAccount: a.merchantAccount, Reference: call.Reference, PaymentReference: call.Reference,
	})
	outcome := refusal(reply)
	if _, ok := readReceipt(reply); ok || outcome.Verdict == payment.Rejected {
		return wire.NotFound("Adyen was asked to cancel; its webhook will say if there was a payment")
	}
	return outcome
}

func (a *adapter) LookUp(context.Context, *payment.Call) payment.Outcome {
	return payment.Outcome{Verdict: payment.Unsupported, Note: "Adyen has no look-up"}
}

// Adyen's error codes about idempotency keys.
const (
	keyStoreDown = "703"
	keyInUse     = "704"
)

func refusal(reply wire.Reply) payment.Outcome {
	problem, _ := wire.Decode[struct {
		Code    string `json:"errorCode"`
		Message string `json:"message"`
	}](reply)
	switch status := reply.Status; {
	case problem.Code == "" || problem.Code == keyInUse:
	case problem.Code == keyStoreDown || status == http.StatusForbidden:
		return reply.NotExecuted(problem.Code)
	case (status == http.StatusBadRequest || status == http.StatusUnprocessableEntity) && !reply.Transient:
		return wire.Rejected(problem.Code, cmp.Or(problem.Message, "Adyen refused the request."))
	}
	return reply.Undecided(problem.Code)
}
