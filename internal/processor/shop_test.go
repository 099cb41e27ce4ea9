package processor_test

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor/wire"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// vendor is what the contract suite must know of a processor.
type vendor struct {
	kind, secret, currency string
	options                map[string]string
	// more is what each payment with a token needs besides.
	more                     string
	noHolds, noDisputes      bool
	noLookUp, noTokenActions bool
}

var vendors = []vendor{
	{kind: "sandbox", currency: "USD"},
	{kind: "stripe", secret: "sk_test_1", currency: "USD"},
	{kind: "toss", secret: "test_sk_1", currency: "KRW", more: `"processor_options":{"customerKey":"c1"}`, noHolds: true, noDisputes: true, noTokenActions: true},
	{kind: "adyen", secret: "AQE1", currency: "EUR", options: map[string]string{"merchant_account": "Shop"}, noLookUp: true},
	{kind: "square", secret: "EAAA1", currency: "USD", noTokenActions: true},
}

func vendorOf(kind string) vendor {
	for _, v := range vendors {
		if v.kind == kind {
			return v
		}
	}
	panic(kind)
}

// fast keeps the default limits from slowing the suite.
func (v vendor) fast() map[string]string {
	options := map[string]string{"rate_limit": "10000"}
	maps.Copy(options, v.options)
	return options
}

// shop is an installation with an account at every processor, all of them faces of one sandbox.
type shop struct {
	*testnode.Shop
	node     *testnode.Node
	accounts map[string]store.Processor
}

type webhooks int

const (
	// delivered webhooks come as soon as they are made, so often before the reply.
	delivered webhooks = iota
	held
	// lost webhooks never come, except from a processor that has no other way to tell.
	lost
)

func newShop(t *testing.T, mode webhooks, policy store.Policy, flags ...string) *shop {
	s := &shop{Shop: testnode.NewOn(t, testdb.URL(t), sandbox.Options{SlowBy: 300 * time.Millisecond, LateBy: 500 * time.Millisecond, DebitDelay: time.Hour})}
	s.SetPolicy(policy)
	s.openAccounts()
	s.serve(mode, flags...)
	return s
}

func (s *shop) openAccounts() {
	s.accounts = map[string]store.Processor{}
	for _, v := range vendors {
		account := store.Processor{ID: store.NewProcessorID(), Merchant: s.Merchant.Number, Kind: v.kind, BaseURL: s.SandboxURL, Options: v.fast()}
		if v.kind == store.SandboxKind {
			account = *s.Merchant.Processors[0]
		}
		account.Secrets.API, account.Secrets.Webhook = v.secret, testnode.WebhookSecret
		require.NoError(s.T, s.Store.PutProcessor(s.T.Context(), store.System, account))
		s.accounts[v.kind] = account
	}
}

func (s *shop) serve(mode webhooks, flags ...string) {
	s.node = s.Start(flags...)
	for _, v := range vendors {
		if account := s.accounts[v.kind]; mode != lost || v.noLookUp {
			require.NoError(s.T, s.Sandbox.Register(sandbox.Endpoint{
				Face: sandbox.Face(v.kind), URL: s.node.URL + account.WebhookPath(), Secret: testnode.WebhookSecret, Held: mode == held,
			}))
		}
	}
}

// order is one order at one processor, named after its test.
type order struct {
	*testing.T
	vendor
	testnode.Client
	shop *shop
	name string
	view payment.View
}

func (s *shop) order(t *testing.T, v vendor) *order {
	client := s.node.Client
	client.T = t
	name := t.Name()
	return &order{T: t, vendor: v, Client: client, shop: s, name: v.kind + "-" + name[max(0, len(name)-60):]}
}

// runAll runs each case at each processor, all at once: they spend their time waiting.
func (s *shop) runAll(t *testing.T, cases map[string]func(*order)) {
	var running sync.WaitGroup
	for name, run := range cases {
		for _, v := range vendors {
			running.Go(func() { t.Run(v.kind+"/"+name, func(t *testing.T) { run(s.order(t, v)) }) })
		}
	}
	running.Wait()
}

const (
	manual    = `"capture":"manual"`
	returnURL = `"return_url":"https://shop.example/back"`
)

func (o *order) body(method string, more ...string) string {
	if method != "" && o.more != "" {
		more = append(more, o.more)
	}
	body := testnode.PaymentBody(o.name, method, append(more, fmt.Sprintf(`"processor":%q`, o.kind))...)
	return strings.Replace(body, `"usd"`, `"`+o.currency+`"`, 1)
}

// pay settles a new payment, and expects a status.
func (o *order) pay(status int, method string, more ...string) payment.View {
	o.Helper()
	o.view = o.Settle("/v1/payments", o.name+method, o.body(method, more...)).Expect(status).Payment()
	return o.view
}

// begin starts a payment that will not settle by itself, and waits until the processor has answered.
func (o *order) begin(status payment.Status, method string, more ...string) payment.View {
	o.Helper()
	o.view = o.Post("/v1/payments", o.name, o.body(method, more...)).Expect(http.StatusAccepted).Payment()
	return o.awaitAnswer(status)
}

func (o *order) awaitAnswer(status payment.Status) payment.View {
	o.Helper()
	return o.await(func(view payment.View) bool {
		if view.Status == payment.StatusProcessing && view.ProcessorReference != nil {
			// Stripe names a payment one request before it tries the method.
			theirs, _ := o.shop.Sandbox.Payment(*view.ProcessorReference)
			return view.Status == status && theirs.Status != sandbox.Created
		}
		return view.Status == status && (view.NextAction != nil || view.ProcessorReference != nil)
	})
}

func (o *order) do(action, key, body string) testnode.Response {
	o.Helper()
	return o.Settle("/v1/payments/"+o.view.ID+"/"+action, cmp.Or(key, action), body)
}

func (o *order) await(condition func(payment.View) bool) payment.View {
	o.Helper()
	defer func() {
		if o.Failed() {
			o.Logf("the payment: %s; effects: %v", wire.JSON(o.view), o.shop.Effects(o.name))
		}
	}()
	testnode.Eventually(o.T, "the payment is as expected", func() bool {
		o.view = o.Get("/v1/payments/" + o.view.ID).Expect(http.StatusOK).Payment()
		return condition(o.view)
	})
	return o.view
}

func (o *order) awaitStatus(status payment.Status) payment.View {
	o.Helper()
	return o.await(func(view payment.View) bool { return view.Status == status })
}

func (o *order) theirs() string { return *o.view.ProcessorReference }

func (o *order) inject(fault sandbox.Fault, kind sandbox.CallKind) *sandbox.Trap {
	return o.shop.Sandbox.Inject(sandbox.Rule{Fault: fault, Kind: kind, OrderID: o.name})
}

func (o *order) expectEffects(effects ...string) {
	o.Helper()
	require.Equal(o.T, append([]string{}, effects...), o.shop.Effects(o.name))
}

func (o *order) countEvents(eventType string) (count int) {
	for _, seen := range o.EventTypes(o.view.ID) {
		if seen == eventType {
			count++
		}
	}
	return count
}

func (o *order) skipIf(cannot bool, what string) {
	if cannot {
		o.Skip(o.kind, "has no", what)
	}
}

const authorized, captured = "authorize 1000", "capture 1000"
