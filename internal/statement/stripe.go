package statement

import (
	"cmp"
	"slices"
	"strings"
)

var stripeItemizedLayout = layout{
	format: StripeItemized,
	headers: map[field][]string{
		fieldID: {"balance_transaction_id"}, fieldType: {"reporting_category"}, fieldCurrency: {"currency"},
		fieldDate:  {"created_utc", "created", "balance_transaction_created_at", "effective_at_utc", "effective_at"},
		fieldGross: {"gross"}, fieldFee: {"fee"}, fieldNet: {"net"},
		fieldOriginal: {"customer_facing_amount"}, fieldOriginalCurrency: {"customer_facing_currency"},
		fieldPaymentID: {"payment_intent_id"}, fieldChargeID: {"charge_id"}, fieldOperationID: {"source_id"},
		fieldOrderID: {"payment_metadata[semel_order_id]", "payment_metadata[semel_order]", "payment_metadata[order_id]"},
		fieldPayout:  {"automatic_payout_id", "payout_id"}, fieldReference: {"trace_id"},
		fieldPayoutDate: {"automatic_payout_effective_at_utc", "automatic_payout_effective_at", "payout_expected_arrival_date"},
		fieldAccount:    {"connected_account", "account_id"}, fieldText: {"description"},
	},
	signs: [][]field{
		{fieldID, fieldCurrency, fieldNet}, {fieldID, fieldCurrency, fieldGross, fieldFee},
		{fieldType, fieldDate, fieldCurrency, fieldGross, fieldFee, fieldNet},
	},
	start: startStripe,
}

var stripeHistoryLayout = layout{
	format: StripeBalanceHistory,
	headers: map[field][]string{
		fieldID: {"id"}, fieldType: {"Type"}, fieldOperationID: {"Source"}, fieldCurrency: {"Currency"},
		fieldDate:  {"Created (UTC)", "Created date (UTC)", "Created"},
		fieldGross: {"Amount"}, fieldFee: {"Fee", "Fees"}, fieldNet: {"Net"},
		fieldOriginal: {"Customer Facing Amount"}, fieldOriginalCurrency: {"Customer Facing Currency"},
		fieldOrderID: {"semel_order_id (metadata)", "semel_order (metadata)", "order_id (metadata)"},
		fieldPayout:  {"Transfer", "Automatic Payout ID", "Payout"}, fieldText: {"Description"},
		fieldPayoutDate: {"Transfer Date (UTC)", "Transfer Date", "Automatic Payout Effective At (UTC)"},
	},
	signs: [][]field{
		{fieldID, fieldType, fieldOperationID, fieldGross, fieldNet, fieldCurrency},
		{fieldID, fieldType, fieldDate, fieldGross, fieldFee, fieldNet, fieldCurrency},
	},
	start: startStripe,
}

// stripeKinds covers both reporting categories and the older types.
var stripeKinds = kindTable(map[Kind]string{
	Charge:          "charge payment",
	Refund:          "refund paymentrefund",
	Dispute:         "dispute",
	DisputeReversal: "disputereversal",
	Fee:             "fee stripefee stripefxfee taxfee tax networkcost",
	Payout:          "payout payoutreversal payoutfailure payoutcancel",
	Adjustment: "adjustment otheradjustment partialcapturereversal refundfailure chargefailure paymentfailurerefund " +
		"paymentreversal",
})

func startStripe(t *table) (func(*entry), func()) {
	var metadata []int
	for column, name := range t.names {
		if strings.Contains(strings.ToLower(name), "semel") {
			metadata = append(metadata, column)
		}
	}
	// The report of payouts alone prints money that left the balance as positive.
	payoutReport := slices.Contains(t.folded, fold("payout_id"))
	withoutIDs := t.seriesOf("stripe", fieldDate, fieldType, fieldPaymentID, fieldChargeID, fieldOperationID)
	return func(e *entry) {
		t.readAmounts(e, 1)
		// Both reports give a row the same id.
		if e.series, e.Kind = "stripe", stripeKind(e); e.ID == "" {
			e.series = withoutIDs
		}
		for _, column := range metadata {
			operation := e.Operation
			e.findNames(cellAt(t.cells, column))
			// A refund's row repeats the payment's metadata, whose operation is the charge.
			if e.Kind != Charge && strings.HasPrefix(t.folded[column], "payment") {
				e.Operation = operation
			}
		}
		switch prefix, _, _ := strings.Cut(e.OperationID, "_"); prefix {
		case "ch", "py":
			e.ChargeID, e.OperationID = e.OperationID, ""
		case "pi":
			e.PaymentID, e.OperationID = e.OperationID, ""
		}
		if e.Kind == Payout {
			e.Payout = cmp.Or(e.OperationID, e.Payout)
			e.refer(t.cell(fieldReference))
			if payoutReport && e.Net > 0 == (fold(e.Type) == "payout") {
				e.negate()
			}
		}
		e.content = append(e.content, string(e.Kind), e.PaymentID, e.ChargeID, e.OperationID)
	}, nil
}

func stripeKind(e *entry) Kind {
	kind := kindOf(e.Type, stripeKinds)
	switch {
	case kind == Other && strings.EqualFold(e.Type, "transfer") && strings.HasPrefix(e.Text, "STRIPE TRANSFER"):
		// Until 2017 a payout was a transfer. Since then a transfer goes to a connected account.
		return Payout
	case kind == Adjustment && strings.EqualFold(e.Type, "adjustment") && (strings.HasPrefix(e.Text, "Chargeback") ||
		strings.HasPrefix(e.OperationID, "dp_") || strings.HasPrefix(e.OperationID, "du_")):
		if e.Gross > 0 {
			return DisputeReversal
		}
		return Dispute
	}
	return kind
}
