package statement

import (
	"cmp"
	"strings"
)

// kindTable turns lists of words, as fold spells them, into a look-up.
func kindTable(words map[Kind]string) map[string]Kind {
	table := map[string]Kind{}
	for kind, list := range words {
		for word := range strings.FieldsSeq(list) {
			table[word] = kind
		}
	}
	return table
}

func kindOf(word string, kinds map[string]Kind) Kind {
	if kind, known := kinds[strings.ToLower(word)]; known {
		return kind
	}
	return cmp.Or(kinds[fold(word)], Other)
}

var commonKinds = kindTable(map[Kind]string{
	Charge:          "charge payment sale capture captured purchase settled",
	Refund:          "refund refunded partialrefund",
	Dispute:         "dispute chargeback",
	DisputeReversal: "disputereversal chargebackreversal chargebackreversed",
	Fee:             "fee fees commission",
	Payout:          "payout withdrawal",
	Adjustment:      "adjustment correction",
	NoMoney:         "nomoney",
})

// directions holds the sign for each way of writing credit and debit, as fold spells it.
var directions = map[string]int64{
	"c": 1, "cr": 1, "crdt": 1, "credit": 1, "in": 1, "h": 1, "haben": 1, "bij": 1, "입금": 1,
	"d": -1, "dr": -1, "db": -1, "dbit": -1, "debit": -1, "out": -1, "s": -1, "soll": -1, "af": -1, "출금": -1,
}

var mappedLayout = layout{
	format: Mapped,
	signs:  [][]field{{fieldDate, fieldNet}, {fieldDate, fieldGross}, {fieldDate, fieldCredit, fieldDebit}},
	start: func(t *table) (func(*entry), func()) {
		withIDs := t.seriesOf(string(t.level), fieldID, fieldDate)
		withoutIDs := t.seriesOf(string(t.level), fieldDate, fieldTime, fieldType, fieldReference, fieldOrderID, fieldPaymentID, fieldOperationID, fieldText)
		return func(e *entry) {
			readMappedAmounts(t, e)
			e.Level, e.Account = t.level, cmp.Or(e.Account, t.account)
			reference := t.identifier(fieldReference)
			if e.Level != Processor {
				e.refer(reference, e.Payout)
			} else if e.OrderID == "" && e.Reference == "" {
				e.OrderID = reference
			}
			e.Kind = mappedKind(t, e)
			if e.Gross > 0 && (e.Kind == Refund || e.Kind == Dispute) {
				t.warn(t.line, "the %s of %s is counted as money in, since it has no minus sign", e.Kind, e.money(e.Gross))
			}
			if e.series = withoutIDs; e.ID != "" {
				e.series = withIDs + "/" + e.Account
			}
			e.content = append(e.content, e.Type, reference, e.OrderID, e.PaymentID, e.OperationID, e.Text)
		}, nil
	},
}

func readMappedAmounts(t *table, e *entry) {
	t.readAmounts(e, 1)
	switch stated := t.has(fieldGross) && (t.has(fieldNet) || t.has(fieldCredit)); {
	case stated && e.Net == e.Gross+e.Fee:
		e.Fee = -e.Fee // This file prints a cost as negative.
	case !stated && e.Fee < 0 && e.Gross > 0:
		t.fail(t.complain(fieldFee, "could be a cost or a credit; name both gross and net with --column"))
	}
	if !t.has(fieldDirection) {
		return
	}
	word := t.cell(fieldDirection)
	sign := cmp.Or(directions[fold(word)], map[string]int64{"+": 1, "-": -1}[word])
	switch {
	case sign == 0:
		t.fail(t.complain(fieldDirection, "is neither credit nor debit"))
	case sign > 0 && e.Gross < 0:
		t.fail(t.complain(fieldDirection, "is a credit, but the amount is negative"))
	case sign < 0 && e.Gross > 0:
		e.negate()
		// A fee is a cost whichever way the money goes.
		if e.Fee < 0 && !t.has(fieldNet) {
			e.Fee, e.Net = -e.Fee, e.Gross+e.Fee
		} else if e.Fee < 0 && !t.has(fieldGross) {
			e.Fee, e.Gross = -e.Fee, e.Net-e.Fee
		}
		e.count(e.Net)
	}
}

func mappedKind(t *table, e *entry) Kind {
	kind := kindOf(e.Type, commonKinds)
	switch {
	case e.Level != Processor && kind != Fee:
		return Other
	case t.has(fieldType):
		return kind
	case e.Gross > 0:
		return Charge
	case e.Gross < 0 && cmp.Or(e.Reference, e.Operation, e.OrderID, e.PaymentID) != "":
		return Refund
	}
	return Other
}
