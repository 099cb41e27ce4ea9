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
