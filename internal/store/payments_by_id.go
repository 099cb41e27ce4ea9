package store

import (
	"context"

	"github.com/semel/semel/internal/payment"
)

// PaymentsByID loads those of the ids that are a merchant's payments. q is Pool or a transaction.
func (s *Store) PaymentsByID(ctx context.Context, q Querier, merchant int32, ids [][16]byte) ([]*payment.Payment, error) {
	return s.queryPayments(ctx, q, selectPayments("semel.payments p", "WHERE p.merchant = $1 AND p.id = ANY ($2)"), merchant, ids)
}
