package ledger

import "strconv"

// Account is a line of the chart. The numbers are stored, so they never change.
type Account int16

// The chart of accounts. docs/ledger.md says what each one holds.
const (
	Bank             Account = 1000
	ProcessorBalance Account = 1100
	PayoutsInTransit Account = 1150
	DisputedFunds    Account = 1200
	OwedToBuyers     Account = 2100
	Conversions      Account = 3100
	OutsideActivity  Account = 3200
	Sales            Account = 4100
	Refunds          Account = 4200
	Fees             Account = 5100
	Chargebacks      Account = 5200
	Adjustments      Account = 5300
	Holds            Account = 9100
	HoldsOffset      Account = 9200
)

// The names are public, and their first part is the account's type as hledger infers it.
var accountNames = map[Account]string{
	Bank:             "assets:bank",
	ProcessorBalance: "assets:processor",
	PayoutsInTransit: "assets:payouts_in_transit",
	DisputedFunds:    "assets:disputed",
	OwedToBuyers:     "liabilities:owed_to_buyers",
	Conversions:      "equity:conversion",
	OutsideActivity:  "equity:outside",
	Sales:            "revenues:sales",
	Refunds:          "revenues:refunds",
	Fees:             "expenses:fees",
	Chargebacks:      "expenses:chargebacks",
	Adjustments:      "expenses:adjustments",
	Holds:            "memo:holds",
	HoldsOffset:      "memo:holds_offset",
}

// Name is the account's public name, such as "assets:processor".
func (a Account) Name() string {
	if name, known := accountNames[a]; known {
		return name
	}
	return "unknown:" + strconv.Itoa(int(a))
}

// Chart lists every account, in no order.
func Chart(yield func(Account) bool) {
	for account := range accountNames {
		if !yield(account) {
			return
		}
	}
}
