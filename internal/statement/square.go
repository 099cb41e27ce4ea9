package statement

import (
	"slices"
	"strings"

	"github.com/semel/semel/internal/money"
)

var squareLayout = layout{
	format: SquareTransactions,
	headers: map[field][]string{
		fieldDate: {"Date"}, fieldTime: {"Time"}, fieldZone: {"Time Zone"}, fieldType: {"Event Type"},
		fieldGross: {"Total Collected"}, fieldFee: {"Fees"}, fieldNet: {"Net Total"}, fieldCurrency: {"Currency"},
		fieldCash: {"Cash"}, fieldGiftCard: {"Square Gift Card"}, fieldOtherTender: {"Other Tender"},
		fieldReference: {"Transaction ID"}, fieldPaymentID: {"Payment ID"}, fieldOrderID: {"Order Reference ID", "Reference ID"},
		fieldOperation: {"Refund Reason"}, fieldText: {"Description"}, fieldPayout: {"Deposit ID"}, fieldPayoutDate: {"Deposit Date"},
	},
	signs: [][]field{{fieldDate, fieldGross, fieldNet}, {fieldDate, fieldReference, fieldFee, fieldNet}},
	start: func(t *table) (func(*entry), func()) {
		var dollar money.Currency
		t.symbolCurrency = func(symbol string) money.Currency {
			if symbol == "$" && dollar == "" {
				dollar = squareDollar(t)
			}
			return map[string]money.Currency{"$": dollar, "¥": "JPY"}[symbol]
		}
		return func(e *entry) {
			t.readAmounts(e, -1)
			if e.Kind = Charge; t.has(fieldType) {
				e.Kind = kindOf(e.Type, commonKinds)
			} else if e.Gross < 0 {
				e.Kind = Refund
			}
			// What was paid in cash or by voucher is listed, but never reaches Square's balance.
			outside := t.amount(fieldCash, e.Currency) + t.amount(fieldGiftCard, e.Currency) + t.amount(fieldOtherTender, e.Currency)
			if outside == e.Gross && e.Fee == 0 {
				e.Kind = NoMoney
			} else if e.Fee == 0 || outside != e.Gross {
				e.Gross, e.Net = e.Gross-outside, e.Net-outside
			}
			// A refund repeats the sale's ids, so neither is the row's own.
			sale := t.identifier(fieldReference)
			e.refer(sale)
			e.content = append(e.content, sale, e.PaymentID)
		}, nil
	},
}

// squareDollar knows that a Square account has the one currency of its country.
func squareDollar(t *table) money.Currency {
	if t.accountCurrencies != nil {
		kept, err := t.accountCurrencies(SquareTransactions)
		t.fail(err)
		kept = slices.DeleteFunc(kept, func(c money.Currency) bool { return c != "USD" && c != "CAD" && c != "AUD" })
		if len(kept) == 1 {
			return kept[0]
		}
	}
	switch zone := labels[strings.ToUpper(t.cell(fieldZone))]; {
	case strings.HasPrefix(zone, "Australia/"):
		return "AUD"
	case zone == "America/Halifax" || zone == "America/St_Johns" || zone == "America/Regina":
		return "CAD"
	case zone == "Pacific/Honolulu" || zone == "America/Juneau" || zone == "America/Phoenix":
	case t.accountCurrencies != nil:
		t.fail(faultAt(0, "$ could be USD, CAD or AUD, and the account's payments do not tell; set --currency"))
	default:
		t.warn(0, "$ is shown as USD, but could be CAD or AUD; set --currency, or an import takes the account's")
	}
	return "USD"
}
