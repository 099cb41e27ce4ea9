package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
)

// Each transaction is one prepared statement, and so one round trip.
const (
	claimKey = `INSERT INTO idempotency_keys (merchant, key, fingerprint, payment_id) VALUES ($1, $2, $3, $4)
		ON CONFLICT DO NOTHING`
	insertPayment = `INSERT INTO payments (id, merchant, order_id, amount, currency, status)
		VALUES ($1, $2, $3, $4, $5, 'processing')`
	recordCapture = `
		WITH paid AS (
			UPDATE payments SET status = 'captured', processor_reference = $2
			WHERE id = $1 AND status = 'processing' RETURNING id, merchant, amount, currency
		), entry AS (
			INSERT INTO ledger_entries (merchant, payment_id, debit, credit, amount, currency)
			SELECT merchant, id, 'processor', 'sales', amount, currency FROM paid
		), event AS (
			INSERT INTO events (merchant, subject, type, data) SELECT merchant, id, 'payment.captured', $3 FROM paid
		) `
	storeResponse = `UPDATE idempotency_keys SET response = $4 WHERE merchant = $5 AND key = $6`
)

// shop is the work that every baseline does.
type shop struct {
	pool    *pgxpool.Pool
	sandbox processor.Adapter
}

// receipt is the response, and the event's data.
type receipt struct {
	ID                 uuid.UUID      `json:"id"`
	OrderID            string         `json:"order_id"`
	Status             string         `json:"status"`
	Amount             int64          `json:"amount"`
	Currency           money.Currency `json:"currency"`
	AmountCaptured     int64          `json:"amount_captured"`
	AmountRefunded     int64          `json:"amount_refunded"`
	ProcessorReference string         `json:"processor_reference"`
	CreatedAt          time.Time      `json:"created_at"`
}

func (o order) claimArgs() []any { return []any{o.Merchant, o.Key, o.Fingerprint, o.PaymentID} }

func (o order) paymentArgs() []any {
	return []any{o.PaymentID, o.Merchant, o.OrderID, o.Amount, o.Currency}
}

func (o order) answer(processorReference string) (answer, error) {
	body, err := json.Marshal(receipt{
		ID: o.PaymentID, OrderID: o.OrderID, Status: "captured", Amount: o.Amount, Currency: o.Currency,
		AmountCaptured: o.Amount, ProcessorReference: processorReference, CreatedAt: time.Now().UTC(),
	})
	return answer{PaymentID: o.PaymentID, Fingerprint: o.Fingerprint, Body: body}, err
}

// charge calls the processor, and returns its name for the payment.
func (s *shop) charge(ctx context.Context, o order) (string, error) {
	digest := sha256.Sum256([]byte(o.scopedKey()))
	root := payment.Root(digest[:len(payment.Root{})])
	outcome := s.sandbox.Send(ctx, &payment.Call{
		Kind:       payment.Charge,
		Root:       root,
		Money:      money.Money{Amount: o.Amount, Currency: o.Currency},
		Reference:  payment.NewReference(payment.DigestOrder(o.Merchant, o.OrderID), root),
		OrderID:    o.OrderID,
		Instrument: payment.Instrument{Method: o.Method},
	})
	if !slices.ContainsFunc(outcome.Evidence.Facts, func(f payment.Fact) bool { return f.Kind == payment.FactCaptured }) {
		return "", fmt.Errorf("the sandbox did not capture: %+v", outcome)
	}
	return outcome.Evidence.ProcessorReference, nil
}

// settle charges, then commits the outcome together with the key's response.
func (s *shop) settle(ctx context.Context, o order) (answer, error) {
	reference, err := s.charge(ctx, o)
	if err != nil {
		return answer{}, err
	}
	made, err := o.answer(reference)
	if err != nil {
		return answer{}, err
	}
	_, err = s.pool.Exec(ctx, recordCapture+storeResponse, o.PaymentID, reference, made.Body, made.Body, o.Merchant, o.Key)
	return made, err
}

// stored reads the answer to a key that was already claimed.
func (s *shop) stored(ctx context.Context, o order) (answer, error) {
	var found answer
	err := s.pool.QueryRow(ctx, `SELECT payment_id, fingerprint, response FROM idempotency_keys WHERE merchant = $1 AND key = $2`,
		o.Merchant, o.Key).Scan(&found.PaymentID, &found.Fingerprint, &found.Body)
	if err == nil && found.Body == nil {
		return found, errInFlight
	}
	return found, err
}
