package main

import (
	"context"
	_ "embed"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/client"
	"github.com/semel/semel/inbox"
)

//go:embed schema.sql
var schema string

// shop is the storefront, and serves the order and stock services beside it.
type shop struct {
	url   string
	db    *pgxpool.Pool
	semel *client.Client
	// patience is how long a buyer has for the bank's challenge.
	patience time.Duration
}

// open sets up the tables and the webhook, and returns the shop's routes.
func (s *shop) open(ctx context.Context) (http.Handler, error) {
	if _, err := s.db.Exec(ctx, schema); err != nil {
		return nil, err
	}
	if err := inbox.Migrate(ctx, s.db); err != nil {
		return nil, err
	}
	signing, err := s.semel.GetSagaSecret(ctx)
	if err != nil {
		return nil, err
	}
	barrier, err := inbox.NewBarrier(s.db, signing.Secret)
	if err != nil {
		return nil, err
	}
	endpoint, err := s.semel.CreateWebhookEndpoint(ctx, client.CreateWebhookEndpointRequest{URL: s.url + "/webhook", Events: &[]string{"saga.completed"}})
	if err != nil {
		return nil, err
	}
	webhook, err := inbox.New(s.db, "orders", fulfil).Webhook(*endpoint.Secret)
	if err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("POST /services/orders/place", inbox.Step(barrier, placeOrder))
	mux.Handle("POST /services/orders/cancel", inbox.Compensation(barrier, cancelOrder))
	mux.Handle("POST /services/stock/take", inbox.Step(barrier, takeStock))
	mux.Handle("POST /services/stock/return", inbox.Compensation(barrier, returnStock))
	mux.Handle("POST /webhook", webhook)

	mux.Handle("GET /{$}", page(s.showProducts))
	mux.Handle("GET /buy/{sku}", page(s.beginOrder))
	mux.Handle("GET /orders/{sku}/{order}", page(s.showOrder))
	mux.Handle("POST /orders/{sku}/{order}", page(s.pay))
	mux.Handle("GET /orders/{sku}/{order}/return", page(s.returnFromBank))
	mux.Handle("POST /orders/{sku}/{order}/cancel", page(s.cancel))
	return http.NewCrossOriginProtection().Handler(mux), nil
}

// checkout is the saga: order, authorize, take stock, capture. The capture is the pivot.
func (s *shop) checkout(o order, card string) client.CreateSagaRequest {
	services := s.url + "/services"
	return client.CreateSagaRequest{
		Input:          purchase{OrderID: o.ID, SKU: o.SKU},
		TimeoutSeconds: new(int64(s.patience.Seconds())),
		Steps: []client.SagaStepRequest{
			{Name: "order", URL: new(services + "/orders/place"), CompensateURL: new(services + "/orders/cancel")},
			{Name: "pay", Authorize: &client.CreatePaymentRequest{
				OrderID: o.ID, Amount: o.Cents, Currency: "USD", PaymentMethod: &card, ReturnURL: new(s.url + o.Path() + "/return"),
			}},
			{Name: "stock", URL: new(services + "/stock/take"), CompensateURL: new(services + "/stock/return")},
			{Name: "capture", Capture: new("pay")},
		},
	}
}
