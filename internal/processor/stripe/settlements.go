package stripe

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"github.com/semel/semel/internal/processor/wire"
)

type balanceTransaction struct {
	ID          string `json:"id"`
	Category    string `json:"reporting_category"`
	Type        string `json:"type"`
	Created     int64  `json:"created"`
	Currency    string `json:"currency"`
	Amount      int64  `json:"amount"`
	Fee         int64  `json:"fee"`
	Net         int64  `json:"net"`
	Description string `json:"description"`
	Source      linked `json:"source"`
}

func (t balanceTransaction) cursor() string { return t.ID }

// itemizedHeader and row spell a transaction as Stripe's itemized report does, so that one reader serves both.
var itemizedHeader = []string{
	"balance_transaction_id", "reporting_category", "created_utc", "currency", "gross", "fee", "net", "description", "source_id",
	"payment_intent_id", "customer_facing_amount", "customer_facing_currency", referenceKey, operationKey, "payment_metadata[" + orderKey + "]",
}

func (t balanceTransaction) row() []string {
	decimal := func(amount int64) string { return decimals.Ours(amount, t.Currency).Decimal() }
	var paid, paidCurrency string
	if source := t.Source; source.Currency != "" && !strings.EqualFold(source.Currency, t.Currency) {
		original := decimals.Ours(source.Amount, source.Currency)
		if t.Amount < 0 {
			original.Amount = -original.Amount
		}
		paid, paidCurrency = original.Decimal(), source.Currency
	}
	return []string{
		t.ID, cmp.Or(t.Category, t.Type), time.Unix(t.Created, 0).UTC().Format(time.DateTime), t.Currency,
		decimal(t.Amount), decimal(t.Fee), decimal(t.Net), t.Description, t.Source.ID, t.Source.PaymentIntent, paid, paidCurrency,
		t.Source.Metadata[referenceKey], t.Source.Metadata[operationKey], t.Source.Metadata[orderKey],
	}
}

// Settlements reads balance transactions. They do not name their payout.
func (a *adapter) Settlements(ctx context.Context, from, to time.Time, w io.Writer) error {
	filter := created(from, to)
	filter.Set("expand[]", "data.source")
	transactions := list[balanceTransaction](ctx, a, "/v1/balance_transactions", filter)
	return wire.WriteCSV(w, itemizedHeader, wire.Convert(transactions, func(t balanceTransaction) ([]string, bool, error) { return t.row(), true, nil }))
}
