package statement

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/semel/semel/internal/money"
)

var adyenLayout = layout{
	format: AdyenSettlement,
	headers: map[field][]string{
		fieldAccount: {"Merchant Account"}, fieldPaymentID: {"Psp Reference"}, fieldOrderID: {"Merchant Reference"},
		fieldOperationID: {"Modification Reference"}, fieldOperation: {"Modification Merchant Reference"},
		fieldDate: {"Creation Date", "Booking Date"}, fieldZone: {"TimeZone", "Booking Date TimeZone"},
		fieldType: {"Type", "Journal Type"}, fieldPayout: {"Batch Number"},
		fieldOriginalCurrency: {"Gross Currency"}, fieldGrossDebit: {"Gross Debit (GC)", "Gross Debit"},
		fieldGrossCredit: {"Gross Credit (GC)", "Gross Credit"}, fieldCurrency: {"Net Currency"},
		fieldDebit: {"Net Debit (NC)", "Net Debit"}, fieldCredit: {"Net Credit (NC)", "Net Credit"},
		fieldFee: {"Payment Fees (NC)"}, fieldCommission: {"Commission (NC)", "Commission"}, fieldMarkup: {"Markup (NC)", "Markup"},
		fieldSchemeFees: {"Scheme Fees (NC)", "Scheme Fees"}, fieldInterchange: {"Interchange (NC)", "Interchange"},
	},
	signs: [][]field{{fieldType, fieldCurrency, fieldDebit, fieldCredit}},
	start: startAdyen,
}

var adyenKinds = kindTable(map[Kind]string{
	Charge:          "settled settledinstallment",
	Refund:          "refunded refundedinstallment",
	Dispute:         "chargeback secondchargeback",
	DisputeReversal: "chargebackreversed",
	Fee:             "fee invoicededuction paymentcost settlecost misccosts",
	Payout:          "merchantpayout merchantpayoutreversed",
	Adjustment: "balancetransfer depositcorrection reserveadjustment manualcorrected refundedreversed settledreversed " +
		"capturefailed refundfailed merchantpayin",
	// Another acquirer pays these out.
	NoMoney: "settledexternally settledexternallywithinfo refundedexternally refundedexternallywithinfo " +
		"chargebackexternally chargebackexternallywithinfo chargebackreversedexternallywithinfo",
})

var adyenPayoutToken = regexp.MustCompile(`TX\d+XT`)

func startAdyen(t *table) (func(*entry), func()) {
	type batch struct {
		name     string
		currency money.Currency
	}
	unbalanced := map[batch]int64{}
	complete := func(e *entry) {
		e.Kind = kindOf(e.Type, adyenKinds)
		readAdyenAmounts(t, e)
		// Programs that take Adyen's own numbers for decimals save them so. A merchant's reference may really end so.
		for _, id := range []*string{&e.PaymentID, &e.OperationID, &e.Payout} {
			*id = strings.TrimSuffix(*id, ".0")
		}
		// A fee or payout has a description where a payment has its modification's reference.
		if e.PaymentID == "" {
			e.Text, e.OperationID = e.OperationID, ""
		}
		if e.Kind == Payout {
			e.refer(adyenPayoutToken.FindString(e.Text))
		}
		if e.Payout != "" {
			e.Payout = cmp.Or(e.Account, t.account) + "/" + e.Payout
			key := batch{e.Payout, e.Currency}
			if unbalanced[key] += e.Net; unbalanced[key] == 0 {
				delete(unbalanced, key)
			}
		}
		// No column is unique to a row: instalments and splits repeat both references.
		e.content = append(e.content, fold(e.Type), e.Payout, e.PaymentID, e.OperationID, e.Text)
	}
	finish := func() {
		byName := func(a, b batch) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.currency, b.currency)) }
		for _, key := range slices.SortedFunc(maps.Keys(unbalanced), byName) {
			t.warn(0, "the batch %s nets to %s, not to zero", quote(key.name), money.Money{Amount: unbalanced[key], Currency: key.currency})
		}
	}
	return complete, finish
}

func readAdyenAmounts(t *table, e *entry) {
	e.Net = t.amount(fieldCredit, e.Currency) - t.amount(fieldDebit, e.Currency)
	e.count(e.Net)
	for f := fieldCommission; f <= fieldInterchange; f++ {
		e.Fee += t.amount(f, e.Currency)
	}
	paymentFees := t.amount(fieldFee, e.Currency)
	e.Fee = cmp.Or(e.Fee, paymentFees)
	e.Gross = e.Net + e.Fee
	if t.cell(fieldGrossCredit) == "" && t.cell(fieldGrossDebit) == "" {
		return
	}
	paidIn := e.Currency
	if code := t.cell(fieldOriginalCurrency); code != "" && !strings.EqualFold(code, string(paidIn)) {
		paidIn = t.currencyIn(fieldOriginalCurrency)
	}
	paid := t.amount(fieldGrossCredit, paidIn) - t.amount(fieldGrossDebit, paidIn)
	switch {
	case paidIn != e.Currency:
		e.Original = money.Money{Amount: paid, Currency: paidIn}
	case e.Kind == NoMoney:
	case paid-paymentFees == e.Net || !t.has(fieldCommission) && !t.has(fieldFee):
		e.Gross, e.Fee = paid, paid-e.Net
	default:
		e.Gross = paid
	}
}
