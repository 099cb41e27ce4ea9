package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/semel/semel/internal/money"
)

const maxBody = 1 << 20

var errInFlight = errors.New("a request with this key is in flight")

// order is a request for a payment. River and DBOS store it as JSON.
type order struct {
	Merchant    string    `json:"merchant"`
	Key         string    `json:"key"`
	Fingerprint []byte    `json:"fingerprint"`
	PaymentID   uuid.UUID `json:"payment_id"`

	OrderID  string         `json:"order_id"`
	Amount   int64          `json:"amount"`
	Currency money.Currency `json:"currency"`
	Method   string         `json:"payment_method"`
}

func (o order) scopedKey() string { return o.Merchant + ":" + o.Key }

// answer is a stored response, with the marks of the request that it was made for.
type answer struct {
	PaymentID   uuid.UUID `json:"payment_id"`
	Fingerprint []byte    `json:"fingerprint"`
	Body        []byte    `json:"body"`
}

func (take takePayment) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o, err := readOrder(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	stored, err := take(context.WithoutCancel(r.Context()), o)
	switch {
	case errors.Is(err, errInFlight):
		http.Error(w, err.Error(), http.StatusConflict)
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	case !bytes.Equal(stored.Fingerprint, o.Fingerprint):
		http.Error(w, "the key was used for another request", http.StatusUnprocessableEntity)
	default:
		if stored.PaymentID != o.PaymentID {
			w.Header().Set("Idempotent-Replayed", "true")
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(stored.Body)
	}
}

func readOrder(r *http.Request) (order, error) {
	var o order
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody))
	if err != nil {
		return o, err
	}
	if err := json.Unmarshal(body, &o); err != nil {
		return o, err
	}
	// The hash of the API key stands for the merchant, which spares the baselines a look-up.
	merchant, fingerprint := sha256.Sum256([]byte(r.Header.Get("Authorization"))), sha256.Sum256(body)
	o.Merchant, o.Fingerprint = hex.EncodeToString(merchant[:8]), fingerprint[:]
	o.Key, o.PaymentID = r.Header.Get("Idempotency-Key"), uuid.Must(uuid.NewV7())
	if o.Key == "" || o.OrderID == "" || o.Amount <= 0 {
		return o, errors.New("a payment needs an Idempotency-Key, an order_id and an amount")
	}
	return o, nil
}
