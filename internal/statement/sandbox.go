package statement

import (
	"time"

	"github.com/semel/semel/internal/money"
)

// SandboxHeader is the first row of a CSV file in the Sandbox format.
func SandboxHeader() []string {
	return []string{
		"id", "type", "created", "reference", "operation", "payment_id", "operation_id", "order_id",
		"gross", "fee", "net", "currency", "payout",
	}
}

// SandboxRow spells a line under SandboxHeader.
func SandboxRow(line Line) []string {
	major := func(amount int64) string { return money.Money{Amount: amount, Currency: line.Currency}.Decimal() }
	return []string{
		line.ID, string(line.Kind), line.Time.UTC().Format(time.RFC3339), line.Reference, line.Operation,
		line.PaymentID, line.OperationID, line.OrderID,
		major(line.Gross), major(line.Fee), major(line.Net), string(line.Currency), line.Payout,
	}
}

var sandboxLayout = layout{
	format: Sandbox,
	headers: map[field][]string{
		fieldID: {"id"}, fieldType: {"type"}, fieldDate: {"created"}, fieldReference: {"reference"},
		fieldOperation: {"operation"}, fieldPaymentID: {"payment_id"}, fieldOperationID: {"operation_id"},
		fieldOrderID: {"order_id"}, fieldGross: {"gross"}, fieldFee: {"fee"}, fieldNet: {"net"},
		fieldCurrency: {"currency"}, fieldPayout: {"payout"},
	},
	signs: [][]field{{fieldID, fieldType, fieldDate, fieldReference, fieldOperation, fieldGross, fieldFee, fieldNet, fieldCurrency}},
	start: func(t *table) (func(*entry), func()) {
		return func(e *entry) {
			t.readAmounts(e, 1)
			e.Kind = kindOf(e.Type, commonKinds)
			e.content = append(e.content, e.Reference, e.Operation, e.PaymentID, e.OperationID)
		}, nil
	},
}
