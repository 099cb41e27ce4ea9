package main

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/inbox"
)

// The order and stock services. The barrier and the inbox run each function once, in a transaction, whatever is
// repeated or arrives out of order, so none of them checks for that.

// purchase is the saga's input.
type purchase struct {
	OrderID string `json:"order_id"`
	SKU     string `json:"sku"`
}

type call = inbox.Call[purchase]

func placeOrder(ctx context.Context, tx pgx.Tx, c call) (struct{}, error) {
	placed, err := tx.Exec(ctx, `INSERT INTO orders.attempts (step_key, order_id, saga_id, sku) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
		c.StepKey, c.Input.OrderID, c.SagaID, c.Input.SKU)
	if err == nil && placed.RowsAffected() == 0 {
		err = &inbox.Refusal{Code: "order_exists", Detail: "This order is paid, or is being paid in another tab."}
	}
	return struct{}{}, err
}

func cancelOrder(ctx context.Context, tx pgx.Tx, c call) error {
	_, err := tx.Exec(ctx, `UPDATE orders.attempts SET status = 'canceled' WHERE step_key = $1`, c.StepKey)
	return err
}

func takeStock(ctx context.Context, tx pgx.Tx, c call) (struct{}, error) {
	taken, err := tx.Exec(ctx, `
		WITH taken AS (UPDATE stock.products SET on_hand = on_hand - 1 WHERE sku = $2 AND on_hand > 0 RETURNING sku)
		INSERT INTO stock.takings SELECT $1, sku FROM taken`, c.StepKey, c.Input.SKU)
	if err == nil && taken.RowsAffected() == 0 {
		err = &inbox.Refusal{Code: "out_of_stock", Detail: "Sorry, that is out of stock."}
	}
	return struct{}{}, err
}

func returnStock(ctx context.Context, tx pgx.Tx, c call) error {
	_, err := tx.Exec(ctx, `
		WITH returned AS (DELETE FROM stock.takings WHERE step_key = $1 RETURNING sku)
		UPDATE stock.products SET on_hand = on_hand + 1 WHERE sku = (SELECT sku FROM returned)`, c.StepKey)
	return err
}

// fulfil handles saga.completed. The buyer's browser plays no part in it, and may be long gone.
func fulfil(ctx context.Context, tx pgx.Tx, event inbox.Event) error {
	_, err := tx.Exec(ctx, `
		WITH paid AS (UPDATE orders.attempts SET status = 'paid' WHERE saga_id = $1 RETURNING order_id)
		INSERT INTO orders.receipts (order_id) SELECT order_id FROM paid`, event.Subject)
	return err
}
