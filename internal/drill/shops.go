package drill

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
)

const webhookSecret = "00112233445566778899aabbccddeeff"

// vendor is how to open an account at one of the sandbox's faces, and what that cannot do.
type vendor struct {
	secret, currency string
	options          map[string]string
	// more is what each payment's body needs besides.
	more                            string
	noHolds, noLookUp, noChallenges bool
	// storesFailures means that a refund which meets a 500 stays unknown for hours, by design.
	storesFailures bool
}

var vendors = map[string]vendor{
	store.SandboxKind: {currency: "USD"},
	"stripe":          {secret: "sk_test_drill", currency: "USD", storesFailures: true},
	"toss":            {secret: "test_sk_drill", currency: "KRW", more: `,"processor_options":{"customerKey":"c1"}`, noHolds: true, noChallenges: true},
	"adyen":           {secret: "drill", currency: "EUR", options: map[string]string{"merchant_account": "Drill"}, noLookUp: true},
	"square":          {secret: "drill", currency: "USD", noChallenges: true},
}

// shop is a merchant with one processor and one policy on timeouts.
type shop struct {
	vendor
	kind, onTimeout     string
	merchant            *store.Merchant
	apiKey, webhookPath string
	sandbox             *sandbox.Sandbox
}

func (s *shop) name() string { return s.kind + "-" + s.onTimeout }

func (s *shop) header(key string) http.Header {
	return http.Header{"Authorization": {"Bearer " + s.apiKey}, "Content-Type": {"application/json"}, "Idempotency-Key": {key}}
}

func (s *stage) startSandbox() (*sandbox.Sandbox, string, error) {
	box, err := sandbox.Open(sandbox.Options{SlowBy: processorTimeout * 3 / 2, DebitDelay: time.Second})
	if err != nil {
		return nil, "", err
	}
	handler := box.Handler()
	url, err := s.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.processorCalls.Add(1)
		defer s.processorCalls.Add(-1)
		handler.ServeHTTP(w, r)
	}))
	s.closers = append(s.closers, func() { _ = box.Close() })
	return box, url, err
}

// openShops makes two shops for each kind of processor. Those on the sandbox's own protocol share one sandbox and
// get no webhooks, so that Semel must find everything out by asking.
func (s *stage) openShops(ctx context.Context, kinds []string, shared *sandbox.Sandbox, publicURL string) error {
	for _, kind := range kinds {
		for _, onTimeout := range []string{"finish", "cancel"} {
			opened := &shop{vendor: vendors[kind], kind: kind, onTimeout: onTimeout, sandbox: shared}
			merchant, key, err := s.Store.CreateMerchant(ctx, store.System, opened.name(), false)
			if err != nil {
				return err
			}
			if err := s.Store.SetPolicy(ctx, store.System, merchant, store.Policy{OnTimeout: onTimeout}); err != nil {
				return err
			}
			if kind != store.SandboxKind {
				if err := s.openAccount(ctx, opened, merchant, publicURL); err != nil {
					return err
				}
			}
			if opened.merchant, err = s.Store.MerchantByID(ctx, merchant.ID); err != nil {
				return err
			}
			opened.apiKey, s.shops = key.Secret, append(s.shops, opened)
		}
	}
	return nil
}

// openAccount gives a shop a sandbox of its own, since a vendor's face keeps one account.
func (s *stage) openAccount(ctx context.Context, shop *shop, merchant *store.Merchant, publicURL string) (err error) {
	account := store.Processor{ID: store.NewProcessorID(), Merchant: merchant.Number, Kind: shop.kind, Options: map[string]string{"rate_limit": "10000"}}
	maps.Copy(account.Options, shop.options)
	account.Secrets.API, account.Secrets.Webhook = shop.secret, webhookSecret
	if shop.sandbox, account.BaseURL, err = s.startSandbox(); err != nil {
		return err
	}
	shop.webhookPath = account.WebhookPath()
	if err := s.Store.PutProcessor(ctx, store.System, account); err != nil {
		return err
	}
	return shop.sandbox.Register(sandbox.Endpoint{Face: sandbox.Face(shop.kind), URL: publicURL + shop.webhookPath, Secret: webhookSecret})
}

// subscribe sends each shop's events to its services.
func (s *stage) subscribe(ctx context.Context) error {
	for _, shop := range s.shops {
		body := fmt.Sprintf(`{"url":"%s/events"}`, s.services.url)
		err := insist(ctx, func() error {
			got, err := s.call(ctx, http.MethodPost, "/v1/webhook_endpoints", shop.header("subscribe"), strings.NewReader(body))
			if err == nil && got.status != http.StatusCreated {
				err = fmt.Errorf("subscribing to events: %d %s", got.status, got.body)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
