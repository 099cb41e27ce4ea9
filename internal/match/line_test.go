package match_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/statement"
)

// refunded was captured for 1000 and refunded 300 twice. A third refund failed, and a dispute is open.
func refunded() *match.Record {
	return &match.Record{
		Currency: "USD", Status: payment.StatusCaptured, ProcessorReference: "pi_1",
		Progress: []byte(`{"operations":[{"kind":"charge","phase":"succeeded"},{"kind":"refund","phase":"succeeded","id":"re_a"},
			{"kind":"refund","phase":"succeeded","id":"re_b"},{"kind":"refund","phase":"failed","id":"re_c"}],"disputes":[{"id":"du_a","amount":300,"status":"opened"}]}`),
		Movements: []match.Movement{
			{Position: 1, Kind: ledger.Capture, Amount: 1000},
			{Position: 2, Kind: ledger.Refund, Part: 1, Amount: -300},
			{Position: 3, Kind: ledger.Refund, Part: 2, Amount: -300},
			{Position: 4, Kind: ledger.DisputeOpened, Amount: -300},
		},
	}
}

func line(kind statement.Kind, gross int64, operationID string) statement.Line {
	return statement.Line{Format: statement.StripeItemized, Kind: kind, Currency: "USD", Gross: gross, OperationID: operationID}
}

func TestLinesAreJudgedInTurn(t *testing.T) {
	type outcome struct {
		word  string
		entry int64
	}
	refund := func(gross int64, name string) statement.Line { return line(statement.Refund, gross, name) }
	charge := line(statement.Charge, 1000, "")
	for name, c := range map[string]struct {
		lines []statement.Line
		want  []outcome
	}{
		"equal refunds go by their names": {[]statement.Line{refund(-300, "re_b"), refund(-300, "re_a")}, []outcome{{"matched", 3}, {"matched", 2}}},
		"or in order if they have none, until none is left": {
			[]statement.Line{refund(-300, ""), refund(-300, ""), refund(-300, "")}, []outcome{{"matched", 2}, {"matched", 3}, {"duplicate", 0}},
		},
		"a doubled refund does not hide a missing one": {[]statement.Line{refund(-300, "re_a"), refund(-300, "re_a")}, []outcome{{"matched", 2}, {"duplicate", 0}}},
		"somebody else's refund takes none of ours":    {[]statement.Line{refund(-300, "re_z")}, []outcome{{"missing_in_ledger", 0}}},
		"a refund that failed":                         {[]statement.Line{refund(-300, "re_c")}, []outcome{{"status_mismatch", 0}}},
		"a refund of another amount":                   {[]statement.Line{refund(-301, "re_b")}, []outcome{{"amount_mismatch", 3}}},
		"a dispute is not a refund":                    {[]statement.Line{line(statement.Dispute, -300, "")}, []outcome{{"matched", 4}}},
		"a dispute that we have not won":               {[]statement.Line{line(statement.DisputeReversal, 300, "du_a")}, []outcome{{"missing_in_ledger", 0}}},
		"a wrong line leaves the entry to the right one": {
			[]statement.Line{line(statement.Charge, 999, ""), charge, line(statement.Charge, 998, "")}, []outcome{{"amount_mismatch", 1}, {"matched", 1}, {"amount_mismatch", 0}},
		},
	} {
		var matcher match.Matcher
		var got []outcome
		for _, l := range c.lines {
			verdict := matcher.Judge(&l, refunded(), match.Past{})
			word := string(verdict.State)
			if verdict.State == match.Differs {
				word = string(verdict.Problem)
			}
			got = append(got, outcome{word, verdict.Entry})
		}
		require.Equal(t, c.want, got, name)
	}
}

// Whatever the lines, once each one that differs is mended, the processor's account holds their net amounts and
// the movements that no line is about.
func TestPostingsAndMendsBringTheBalanceToTheStatement(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var matcher match.Matcher
		books, listed := map[money.Currency]int64{}, map[money.Currency]int64{}
		var lines []statement.Line
		for range rapid.IntRange(1, 8).Draw(t, "lines") {
			l := line(
				rapid.SampledFrom([]statement.Kind{statement.Charge, statement.Refund, statement.Dispute, statement.Fee, statement.Payout, statement.Adjustment}).Draw(t, "kind"),
				rapid.SampledFrom([]int64{1000, 999, -300, -1}).Draw(t, "gross"), "")
			l.ID, l.Fee = "id", rapid.Int64Range(-5, 50).Draw(t, "fee")
			if l.Kind == statement.Charge && rapid.Bool().Draw(t, "converted") {
				l.Original, l.Currency, l.Gross = l.Paid(), "EUR", l.Gross*9/10
			}
			lines, listed[l.Currency] = append(lines, l), listed[l.Currency]+l.Gross-l.Fee
		}
		claims := map[int64]int{}
		for _, l := range lines {
			record := rapid.SampledFrom([]*match.Record{refunded(), nil}).Draw(t, "record")
			verdict := matcher.Judge(&l, record, match.Past{})
			postings := match.AppendPostings(nil, &l, verdict.State)
			if verdict.State == match.Differs {
				require.Empty(t, postings, "nothing is posted on a guess")
				postings = verdict.Mend
			}
			if verdict.State == match.Matched {
				claims[verdict.Entry]++
				require.Equal(t, 1, claims[verdict.Entry])
			}
			if verdict.Entry != 0 {
				books["USD"] += record.Movements[verdict.Entry-1].Amount
			}
			for _, posting := range postings {
				balances := ledger.Balances{}
				balances.Add(ledger.Post(posting.Kind, posting.Money))
				books[posting.Currency] += balances[ledger.ProcessorBalance]
			}
		}
		for _, currency := range []money.Currency{"USD", "EUR"} {
			require.Equal(t, listed[currency], books[currency], currency)
		}
	})
}
