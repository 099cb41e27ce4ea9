// Package sandboxclient is the adapter for the sandbox's own protocol.
package sandboxclient

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
	"github.com/semel/semel/internal/sandbox"
)

type adapter struct {
	*wire.Client
	account       string
	publicURL     string
	webhookSecret string
}

// New takes the options public_url (where buyers reach the sandbox) and account (which keeps merchants' payments
// apart in lists).
func New(cfg processor.Config) (processor.Adapter, error) {
	if cfg.Live {
		return nil, errors.New("a live merchant cannot use the sandbox")
	}
	client, err := wire.New(cfg, wire.Profile{
		Rate: 1e6, Concurrency: 8192, Ours: true,
		Options: []string{"public_url", "account"},
		Traits:  processor.Traits{KeyRetention: sandbox.DefaultKeyRetention, HoldLifetime: sandbox.HoldLifetime, ActionLifetime: time.Hour},
	})
	if err != nil {
		return nil, err
	}
	return &adapter{
		Client: client, account: cfg.Options["account"], webhookSecret: cfg.WebhookSecret,
		publicURL: strings.TrimRight(cmp.Or(cfg.Options["public_url"], client.BaseURL()), "/"),
	}, nil
}

func (a *adapter) Check(*payment.Call) error { return nil }

func paymentPath(call *payment.Call) string {
	return "/payments/" + url.PathEscape(cmp.Or(call.ProcessorReference, call.Reference))
}

func (a *adapter) Send(ctx context.Context, call *payment.Call) payment.Outcome {
	var path string
	var request sandbox.Request
	key := call.Key("")
	switch {
	case call.Kind == payment.Capture:
		path, request = paymentPath(call)+"/capture", sandbox.Request{Amount: call.Money.Amount, Operation: call.Operation()}
	case call.Kind == payment.Refund:
		path, request = paymentPath(call)+"/refunds", sandbox.Request{Amount: call.Money.Amount, Operation: call.Operation()}
	case call.Kind == payment.Void:
		// Voiding twice is harmless, and a stored reply would be stale.
		path, request, key = paymentPath(call)+"/void", sandbox.Request{Operation: call.Operation()}, ""
	case call.Step > 0:
		path, request = paymentPath(call)+"/confirm", sandbox.Request{Method: call.Instrument.Method}
	default:
		path, request = "/payments", sandbox.Request{
			Account: a.account, Reference: call.Reference, OrderID: call.OrderID, Amount: call.Money.Amount, Currency: call.Money.Currency,
			Manual: call.Kind == payment.Authorize, Method: call.Instrument.Method, ReturnURL: call.Instrument.ReturnURL,
		}
	}
	return a.outcome(call, wire.PostJSON(ctx, a.Client, path, key, &request))
}

func (a *adapter) LookUp(ctx context.Context, call *payment.Call) payment.Outcome {
	return a.outcome(call, a.Get(ctx, paymentPath(call), nil))
}

func (a *adapter) outcome(call *payment.Call, reply wire.Reply) payment.Outcome {
	view, read := wire.Decode[sandbox.View](reply)
	switch {
	case read && reply.OK() && view.ID != "":
		evidence := a.evidence(&view)
		if view.Error != nil {
			evidence.Facts = append(refusal(call, &view), evidence.Facts...)
		}
		return wire.Answered(evidence)
	case !read || view.Error == nil:
		return reply.Undecided("")
	case reply.Status == http.StatusNotFound:
		return wire.NotFound(view.Error.Message)
	case reply.Status == http.StatusBadRequest:
		return wire.Rejected(view.Error.Code, view.Error.Message)
	default:
		return reply.Undecided(view.Error.Code)
	}
}

// refusal says that the call failed, unless the payment already is as the call wants it.
func refusal(call *payment.Call, view *sandbox.View) []payment.Fact {
	fact := payment.Fact{Operation: call.Operation(), Failure: &payment.Failure{Code: view.Error.Code, Message: view.Error.Message}}
	switch {
	case call.Kind == payment.Capture && view.Captured == 0:
		fact.Kind = payment.FactCaptureFailed
	case call.Kind == payment.Void && view.Status != sandbox.Voided && view.Captured == 0:
		fact.Kind = payment.FactVoidFailed
	case call.Kind == payment.Refund:
		for _, part := range view.Parts {
			if part.Operation == fact.Operation {
				return nil
			}
		}
		fact.Kind, fact.Money = payment.FactRefundFailed, call.Money
	default:
		return nil
	}
	return []payment.Fact{fact}
}

func (a *adapter) evidence(view *sandbox.View) payment.Evidence {
	amount := func(minor int64) money.Money { return money.Money{Amount: minor, Currency: view.Currency} }
	var facts []payment.Fact
	add := func(fact payment.Fact) { facts = append(facts, fact) }
	switch view.Status {
	case sandbox.Created, sandbox.Challenged:
		add(payment.Fact{Kind: payment.FactActionRequired, Action: &payment.Action{Type: "redirect", URL: a.publicURL + "/pay/" + view.ID}})
	case sandbox.Pending:
		add(payment.Fact{Kind: payment.FactPending})
	case sandbox.Authorized:
		add(payment.Fact{Kind: payment.FactAuthorized, Money: amount(view.Amount), ExpiresAt: view.ExpiresAt})
	case sandbox.Declined:
		add(payment.Fact{Kind: payment.FactDeclined, Failure: &payment.Failure{Code: "card_declined", Message: "The payment was declined."}})
	case sandbox.Voided:
		add(payment.Fact{Kind: payment.FactVoided, Operation: view.Operation})
	case sandbox.Captured, sandbox.Returned:
		add(payment.Fact{Kind: payment.FactCaptured, Money: amount(view.Captured), ID: view.ID, Operation: view.Operation})
	}
	for _, part := range view.Parts {
		fact := payment.Fact{Money: amount(part.Amount), ID: part.ID, Operation: part.Operation}
		if !part.IsRefund() && part.Status != sandbox.DisputeOpen {
			fact.Kind = payment.FactDisputeOpened
			add(fact)
		}
		if fact.Kind = partFacts[part.Status]; part.Status == sandbox.RefundFailed {
			fact.Failure = &payment.Failure{Code: "refund_failed", Message: "The buyer's bank sent the refund back."}
		}
		add(fact)
	}
	if view.Status == sandbox.Returned {
		add(payment.Fact{
			Kind: payment.FactCaptureFailed, Money: amount(view.Captured), ID: view.ID, Operation: view.Operation,
			Failure: &payment.Failure{Code: "debit_returned", Message: "The buyer's bank took the payment back."},
		})
	}
	return payment.Evidence{Reference: view.Reference, ProcessorReference: view.ID, Facts: facts}
}

var partFacts = map[sandbox.PartStatus]payment.FactKind{
	sandbox.Refunded: payment.FactRefunded, sandbox.RefundFailed: payment.FactRefundFailed,
	sandbox.DisputeOpen: payment.FactDisputeOpened, sandbox.DisputeWon: payment.FactDisputeWon, sandbox.DisputeLost: payment.FactDisputeLost,
}

func (a *adapter) ParseWebhook(header http.Header, body []byte, now time.Time) ([]processor.Notice, error) {
	verifier, err := standardwebhooks.NewWebhookRaw([]byte(a.webhookSecret))
	if err != nil || a.webhookSecret == "" || !wire.Fresh(header.Get("Webhook-Timestamp"), now) || verifier.VerifyIgnoringTimestamp(body, header) != nil {
		return nil, processor.ErrUnverified
	}
	var view sandbox.View
	if err := json.Unmarshal(body, &view); err != nil || wire.Reference(view.Reference) == "" {
		return nil, err
	}
	return []processor.Notice{{ID: header.Get("Webhook-Id"), Evidence: a.evidence(&view)}}, nil
}

func (a *adapter) Payments(ctx context.Context, from, to time.Time) iter.Seq2[processor.Listed, error] {
	return wire.Pages(func(after string) ([]processor.Listed, string, error) {
		page, err := wire.Read[sandbox.Page](ctx, a.Client, "/payments", url.Values{
			"account": {a.account}, "from": {from.Format(time.RFC3339Nano)}, "to": {to.Format(time.RFC3339Nano)}, "after": {after},
		})
		var listed []processor.Listed
		next := ""
		for _, view := range page.Data {
			if wire.Reference(view.Reference) != "" {
				listed = append(listed, processor.Listed{OrderID: view.OrderID, CreatedAt: view.CreatedAt, Evidence: a.evidence(&view)})
			}
			if page.HasMore {
				next = view.ID
			}
		}
		return listed, next, err
	})
}
