package client

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

// What all three clients share is tested in sdk/, against a real server.

func TestOnlyNilIsLeftOutOfABody(t *testing.T) {
	req, err := route{method: http.MethodPost, body: ConfirmPaymentRequest{PaymentMethod: new("")}}.request(nil)
	require.NoError(t, err)
	require.JSONEq(t, `{"payment_method":""}`, string(req.body))
}

func TestACanceledCallIsUnsettledAndKeepsItsKey(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		cancel()
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	semel, err := New(Config{URL: server.URL, APIKey: "key"})
	require.NoError(t, err)

	_, err = semel.CreateRefund(ctx, "pay_1", AmountRequest{}, WithKey("refund-1"))
	require.ErrorIs(t, err, context.Canceled)
	unsettled, ok := errors.AsType[*UnsettledError](err)
	require.True(t, ok)
	require.Equal(t, "refund-1", unsettled.IdempotencyKey)
}
