package insight

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/api"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
)

const (
	// MostFound bounds the results of a search.
	MostFound = 50
	// The audit log has no index on keys, so only its end is read: this many records, shared among the merchants.
	auditScanned = 20_000
	longestQuery = 1024
)

// Found is what a search turned up.
type Found struct {
	Payments []Owned[payment.Case] `json:"payments"`
	Sagas    []Owned[saga.View]    `json:"sagas"`
	// Scanned is how many of each merchant's newest audit records were read, if nothing else matched.
	Scanned int `json:"audit_records_scanned,omitzero"`
}

// lead is a payment or saga that may exist.
type lead struct {
	// Merchant is 0 if it is not known.
	Merchant int32
	ID       [16]byte
}

// Search finds payments and sagas by the whole of an id, an order id, our or the processor's reference, an
// idempotency key or a request id. within may be nil, for every merchant.
func (i *Insight) Search(ctx context.Context, text string, within *store.Merchant) (found Found, _ error) {
	text = strings.TrimSpace(text)
	merchants := i.services.Store.Directory().Merchants
	if within != nil {
		merchants = []*store.Merchant{within}
	}
	if text == "" || len(merchants) == 0 || len(text) > longestQuery || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return found, nil
	}
	leads, err := i.indexed(ctx, text, merchants)
	if err == nil && len(leads) == 0 {
		found.Scanned = max(auditScanned/len(merchants), 1)
		leads, err = i.audited(ctx, text, merchants, found.Scanned)
	}
	if err != nil {
		return found, err
	}
	return found, i.follow(ctx, leads, within, &found)
}

func (i *Insight) indexed(ctx context.Context, text string, merchants []*store.Merchant) ([]lead, error) {
	for _, prefix := range []id.Prefix{id.Payment, id.Refund, id.Event, id.Saga} {
		if parsed, err := prefix.Parse(text); err == nil {
			return []lead{{ID: parsed}}, nil
		}
	}
	var orders, keys [][16]byte
	if order, ours := payment.ParseReference(text); ours {
		orders = append(orders, order)
	}
	byNumber := make(map[int32]*store.Merchant, len(merchants))
	for _, merchant := range merchants {
		byNumber[merchant.Number], orders = merchant, append(orders, payment.DigestOrder(merchant.ID, text))
	}
	scopes := map[string]bool{}
	for _, key := range i.services.Store.Directory().Keys {
		if merchant := byNumber[key.Merchant]; merchant != nil {
			scopes[api.KeyScope(merchant, key)] = true
		}
	}
	for scope := range scopes {
		keys = append(keys, idempotency.KeyID(scope, http.MethodPost, "/v1/payments", text), idempotency.KeyID(scope, http.MethodPost, "/v1/sagas", text))
	}
	// OFFSET keeps the planner on one probe of an index for each digest.
	return store.Query(ctx, i.services.Store.Pool, pgx.RowToStructByPos[lead], `
		SELECT p.* FROM unnest($1::uuid[]) d, LATERAL (SELECT merchant, id FROM semel.payments WHERE order_digest = d OFFSET 0) p
		UNION ALL SELECT merchant, id FROM semel.payment_states WHERE processor_reference = $2
		UNION ALL SELECT 0, k.* FROM unnest($3::uuid[]) d, LATERAL (SELECT operation FROM idempotency.keys WHERE id = d OFFSET 0) k
		LIMIT $4`, orders, text, keys, MostFound)
}

func (i *Insight) audited(ctx context.Context, text string, merchants []*store.Merchant, depth int) ([]lead, error) {
	numbers := make([]int32, len(merchants))
	for n, merchant := range merchants {
		numbers[n] = merchant.Number
	}
	var request *int64
	if number, err := strconv.ParseInt(strings.TrimPrefix(text, "req_"), 16, 64); err == nil && store.FormatRequestID(number) == text {
		request = &number
	}
	return store.Query(ctx, i.services.Store.Pool, pgx.RowToStructByPos[lead], `
		SELECT DISTINCT m, subject FROM unnest($1::integer[]) m, LATERAL (
			SELECT subject, idempotency_key, request_id FROM semel.audit_records WHERE merchant = m ORDER BY position DESC LIMIT $2
		) newest WHERE subject IS NOT NULL AND (idempotency_key = $3 OR request_id = $4) LIMIT $5`, numbers, depth, text, request, MostFound)
}

func (i *Insight) follow(ctx context.Context, leads []lead, within *store.Merchant, found *Found) (err error) {
	var (
		payments []*payment.Payment
		sagas    []*saga.Saga
		seen     = map[id.ID]bool{}
	)
	wanted := func(merchant int32) bool { return within == nil || within.Number == merchant }
	for _, lead := range leads {
		subject, _ := id.ID(lead.ID).Parent()
		if seen[subject] {
			continue
		}
		seen[subject] = true
		p, err := i.payment(ctx, lead.Merchant, subject)
		if err == nil && wanted(p.Merchant) {
			payments = append(payments, p)
		} else if errors.Is(err, store.ErrNotFound) {
			var s *saga.Saga
			if s, err = i.services.Sagas.Any(ctx, subject); err == nil && wanted(s.Merchant) {
				sagas = append(sagas, s)
			}
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	slices.SortFunc(payments, func(a, b *payment.Payment) int { return b.ID.Time().Compare(a.ID.Time()) })
	found.Payments, err = own(ctx, i.services.Store, payments, func(p *payment.Payment) (int32, payment.Case) { return p.Merchant, p.Case() })
	if err == nil {
		found.Sagas, err = i.ownSagas(ctx, sagas)
	}
	return err
}

func (i *Insight) payment(ctx context.Context, merchant int32, paymentID id.ID) (*payment.Payment, error) {
	if merchant == 0 {
		return i.services.Store.AnyPayment(ctx, paymentID)
	}
	return i.services.Store.Payment(ctx, merchant, paymentID)
}
