package main

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"net/url"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/client"
)

//go:embed pages.html
var pagesHTML string

var pages = template.Must(template.New("").Parse(pagesHTML))

type product struct {
	SKU, Name string
	Cents     int64
	OnHand    int
}

func (p product) Price() string { return fmt.Sprintf("$%d.%02d", p.Cents/100, p.Cents%100) }

// order is what the order's page shows. Its id is random, and stands in for a session.
type order struct {
	product
	ID string
	// Receipt is set once the webhook has said that the order is paid.
	Receipt *int
	// Saga is that of the live attempt, or else of the last.
	Saga *client.Saga
	// Intent is new on each showing of the form, and so the same in a double click or a resubmission.
	Intent string
}

func (o order) Path() string { return "/orders/" + url.PathEscape(o.SKU) + "/" + url.PathEscape(o.ID) }

// page is a handler whose errors the buyer is spared.
type page func(http.ResponseWriter, *http.Request) error

func (p page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	switch err := p(w, r); {
	case errors.Is(err, pgx.ErrNoRows):
		http.NotFound(w, r)
	case err != nil && r.Context().Err() == nil:
		slog.Error("a page failed", "error", err)
		http.Error(w, "Something went wrong. Reload this page: you will not be charged twice.", http.StatusServiceUnavailable)
	}
}

func (s *shop) showProducts(w http.ResponseWriter, r *http.Request) error {
	rows, _ := s.db.Query(r.Context(), `SELECT * FROM stock.products ORDER BY cents`)
	products, err := pgx.CollectRows(rows, pgx.RowToStructByPos[product])
	if err != nil {
		return err
	}
	return pages.ExecuteTemplate(w, "products", products)
}

func (s *shop) beginOrder(w http.ResponseWriter, r *http.Request) error {
	return seeOther(w, r, order{product: product{SKU: r.PathValue("sku")}, ID: rand.Text()}.Path())
}

func (s *shop) loadOrder(r *http.Request) (order, error) {
	ctx, o := r.Context(), order{ID: r.PathValue("order"), Intent: rand.Text()}
	var sagaID *string
	err := s.db.QueryRow(ctx, `
		SELECT p.*, a.saga_id, (SELECT min(number) FROM orders.receipts WHERE order_id = $2 AND a.status = 'paid')
		FROM stock.products p LEFT JOIN orders.attempts a ON a.order_id = $2 AND a.sku = p.sku
		WHERE p.sku = $1 ORDER BY a.status = 'canceled', a.created_at DESC LIMIT 1`,
		r.PathValue("sku"), o.ID).Scan(&o.SKU, &o.Name, &o.Cents, &o.OnHand, &sagaID, &o.Receipt)
	if err == nil && sagaID != nil && o.Receipt == nil {
		o.Saga, err = s.semel.GetSaga(ctx, *sagaID)
	}
	return o, err
}

func (s *shop) showOrder(w http.ResponseWriter, r *http.Request) error {
	o, err := s.loadOrder(r)
	if err != nil {
		return err
	}
	return pages.ExecuteTemplate(w, "order", o)
}

// pay starts the checkout. The form's intent is its idempotency key, so the button needs no script to guard it.
func (s *shop) pay(w http.ResponseWriter, r *http.Request) error {
	o, err := s.loadOrder(r)
	if err != nil {
		return err
	}
	card := r.PostFormValue("card")
	saga, err := s.semel.CreateSaga(r.Context(), s.checkout(o, card), client.WithKey(r.PostFormValue("intent")+"/"+card))
	switch {
	case err != nil:
		return err
	case saga.NextAction != nil && saga.NextAction.URL != nil:
		return seeOther(w, r, *saga.NextAction.URL)
	}
	return seeOther(w, r, o.Path())
}

// returnFromBank has Semel ask the processor now. Without it Semel would find out a little later.
func (s *shop) returnFromBank(w http.ResponseWriter, r *http.Request) error {
	return s.whileChallenged(w, r, func(ctx context.Context, saga *client.Saga) (err error) {
		for _, step := range saga.Steps {
			if step.Name == "pay" {
				_, err = s.semel.ConfirmPayment(ctx, *step.PaymentID, client.ConfirmPaymentRequest{})
			}
		}
		return err
	})
}

func (s *shop) cancel(w http.ResponseWriter, r *http.Request) error {
	return s.whileChallenged(w, r, func(ctx context.Context, saga *client.Saga) error {
		_, err := s.semel.CancelSaga(ctx, saga.ID)
		return err
	})
}

// whileChallenged acts on an order's saga if that waits for the buyer. The order's page then tells how it went,
// a decline or a refusal included.
func (s *shop) whileChallenged(w http.ResponseWriter, r *http.Request, act func(context.Context, *client.Saga) error) error {
	o, err := s.loadOrder(r)
	if err == nil && o.Saga != nil && o.Saga.Status == client.SagaStatusRequiresAction {
		err = act(r.Context(), o.Saga)
	}
	if err != nil && !errors.As(err, new(*client.APIError)) {
		return err
	}
	return seeOther(w, r, o.Path())
}

func seeOther(w http.ResponseWriter, r *http.Request, address string) error {
	http.Redirect(w, r, address, http.StatusSeeOther)
	return nil
}
