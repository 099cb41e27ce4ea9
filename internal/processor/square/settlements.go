package square

import (
	"cmp"
	"context"
	"crypto/sha256"
	"iter"
	"net/url"
	"time"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
)

// payoutsFormat marks lines from Square's Payouts API. Square's own file does not name its lines, so the two share no Key.
const payoutsFormat statement.Format = "square-payouts"

// payoutDelayMax is how long after an entry its payout may be made.
const payoutDelayMax = 14 * 24 * time.Hour

type payout struct {
	ID          string      `json:"id"`
	Status      string      `json:"status"`
	LocationID  string      `json:"location_id"`
	CreatedAt   time.Time   `json:"created_at"`
	Amount      payoutMoney `json:"amount_money"`
	ArrivalDate string      `json:"arrival_date"`
	EndToEndID  string      `json:"end_to_end_id"`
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
	key := sha256.Sum256([]byte(string(payoutsFormat) + "\x00" + id))
	arrival, _ := time.Parse(time.DateOnly, p.ArrivalDate) // It may be absent.
	return statement.Line{
		Format: payoutsFormat, Level: statement.Processor, Key: statement.Key(key[:]), ID: id, Time: p.CreatedAt,
		Currency: cmp.Or(amount.Currency, amount.CurrencyCode), Payout: p.ID, PayoutDate: arrival, Account: p.LocationID,
	}
}

func (p *payout) ownLine() statement.Line {
	line := p.line(p.ID, p.Amount)
	line.Kind, line.OperationID, line.Gross, line.Net = statement.Payout, p.ID, -p.Amount.Amount, -p.Amount.Amount
	if p.EndToEndID != "" {
		line.References = []string{p.EndToEndID}
	}
	return line
}

func (p *payout) entryLine(e payoutEntry) statement.Line {
	details := cmp.Or(e.Charge, e.Refund, e.OpenDispute, e.Dispute)
	line := p.line(e.ID, e.Net)
	line.Kind, line.Type, line.Time = cmp.Or(entryKinds[e.Type], statement.Other), e.Type, cmp.Or(e.EffectiveAt, p.CreatedAt)
	line.Gross, line.Fee, line.Net = e.Gross.Amount, e.Gross.Amount-e.Net.Amount, e.Net.Amount
	line.PaymentID, line.OperationID = details.PaymentID, cmp.Or(details.RefundID, details.DisputeID)
	if line.Kind == statement.Dispute && line.Gross > 0 {
		line.Kind = statement.DisputeReversal
	}
	return line
}

// Settlements yields whole payouts, each after its entries. What has not been paid out yet is not listed.
func (a *adapter) Settlements(ctx context.Context, from, to time.Time) iter.Seq2[statement.Line, error] {
	payouts := list(ctx, a, "/v2/payouts", period(from, to.Add(payoutDelayMax), a.location), func(page *body) []payout { return page.Payouts })
	return func(yield func(statement.Line, error) bool) {
		for p, err := range payouts {
			if err != nil {
				yield(statement.Line{}, err)
				return
			}
			if p.Status == "FAILED" {
				continue
			}
			path := "/v2/payouts/" + url.PathEscape(p.ID) + "/payout-entries"
			for entry, err := range list(ctx, a, path, nil, func(page *body) []payoutEntry { return page.Entries }) {
				if !yield(p.entryLine(entry), err) || err != nil {
					return
				}
			}
			if !yield(p.ownLine(), nil) {
				return
			}
		}
	}
}
