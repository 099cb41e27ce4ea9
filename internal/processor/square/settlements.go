package square

import (
	"cmp"
	"context"
	"io"
	"net/url"
	"time"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/processor/wire"
	"github.com/semel/semel/internal/statement"
)

// payoutDelayMax is how long after an entry its payout may be made.
const payoutDelayMax = 14 * 24 * time.Hour

type payout struct {
	ID        string      `json:"id"`
	Status    string      `json:"status"`
	CreatedAt time.Time   `json:"created_at"`
	Amount    payoutMoney `json:"amount_money"`
}

// payoutMoney names its currency in either of two ways, as Square's own examples do.
type payoutMoney struct {
	Amount       int64          `json:"amount"`
	Currency     money.Currency `json:"currency"`
	CurrencyCode money.Currency `json:"currency_code"`
}

type payoutEntry struct {
	ID          string       `json:"id"`
	Type        string       `json:"type"`
	EffectiveAt time.Time    `json:"effective_at"`
	Gross       payoutMoney  `json:"gross_amount_money"`
	Net         payoutMoney  `json:"net_amount_money"`
	Charge      entryDetails `json:"type_charge_details"`
	Refund      entryDetails `json:"type_refund_details"`
	OpenDispute entryDetails `json:"type_open_dispute_details"`
	Dispute     entryDetails `json:"type_dispute_details"`
}

type entryDetails struct {
	PaymentID string `json:"payment_id"`
	RefundID  string `json:"refund_id"`
	DisputeID string `json:"dispute_id"`
}

var entryKinds = map[string]statement.Kind{
	"CHARGE": statement.Charge, "REFUND": statement.Refund, "OPEN_DISPUTE": statement.Dispute, "DISPUTE": statement.Dispute,
	"FEE": statement.Fee, "DEPOSIT_FEE": statement.Fee, "PROCESSING_FEE": statement.Fee, "TAX_ON_FEE": statement.Fee,
	"ADJUSTMENT": statement.Adjustment, "OTHER_ADJUSTMENT": statement.Adjustment,
}

func (p *payout) line(id string, amount payoutMoney) statement.Line {
	return statement.Line{ID: id, Time: p.CreatedAt, Currency: cmp.Or(amount.Currency, amount.CurrencyCode), Payout: p.ID}
}

func (p *payout) ownRow() []string {
	line := p.line(p.ID, p.Amount)
	line.Kind, line.OperationID, line.Gross, line.Net = statement.Payout, p.ID, -p.Amount.Amount, -p.Amount.Amount
	return statement.SandboxRow(line)
}

func (p *payout) entryRow(e payoutEntry) []string {
	details := cmp.Or(e.Charge, e.Refund, e.OpenDispute, e.Dispute)
	line := p.line(e.ID, e.Net)
	line.Kind, line.Time = cmp.Or(entryKinds[e.Type], statement.Other), cmp.Or(e.EffectiveAt, p.CreatedAt)
	line.Gross, line.Fee, line.Net = e.Gross.Amount, e.Gross.Amount-e.Net.Amount, e.Net.Amount
	line.PaymentID, line.OperationID = details.PaymentID, cmp.Or(details.RefundID, details.DisputeID)
	if line.Kind == statement.Dispute && line.Gross > 0 {
		line.Kind = statement.DisputeReversal
	}
	return statement.SandboxRow(line)
}

// Settlements writes whole payouts, each after its entries, in Semel's own format: Square's file has no column
// for an entry's id. What has not been paid out yet is not listed.
func (a *adapter) Settlements(ctx context.Context, from, to time.Time, w io.Writer) error {
	payouts := list(ctx, a, "/v2/payouts", period(from, to.Add(payoutDelayMax), a.location), func(page *body) []payout { return page.Payouts })
	return wire.WriteCSV(w, statement.SandboxHeader(), func(yield func([]string, error) bool) {
		for p, err := range payouts {
			if err != nil {
				yield(nil, err)
				return
			}
			if p.Status == "FAILED" {
				continue
			}
			path := "/v2/payouts/" + url.PathEscape(p.ID) + "/payout-entries"
			for entry, err := range list(ctx, a, path, nil, func(page *body) []payoutEntry { return page.Entries }) {
				if !yield(p.entryRow(entry), err) {
					return
				}
			}
			if !yield(p.ownRow(), nil) {
				return
			}
		}
	})
}
