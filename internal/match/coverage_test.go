package match_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
)

const day = 24 * time.Hour

var march = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

func covers(c match.Coverage, at time.Time) bool { return !at.Before(c.From) && at.Before(c.To) }

func TestCapturesASecondEitherSideOfADaylightSavingDayAreNotMissing(t *testing.T) {
	vancouver, err := time.LoadLocation("America/Vancouver")
	require.NoError(t, err)
	start, end := time.Date(2026, 3, 8, 0, 0, 0, 0, vancouver), time.Date(2026, 3, 9, 0, 0, 0, 0, vancouver)
	require.Equal(t, 23*time.Hour, end.Sub(start))
	for name, listed := range map[string]func(time.Time) statement.Line{
		"exact": func(at time.Time) statement.Line { return statement.Line{Time: at} },
		"date":  func(time.Time) statement.Line { return statement.Line{Time: start, DateOnly: true} },
		"no zone": func(at time.Time) statement.Line {
			_, offset := at.Zone()
			return statement.Line{Time: at.UTC().Add(time.Duration(offset) * time.Second), ZoneUnknown: true}
		},
	} {
		var span match.Span
		for _, at := range []time.Time{start.Add(time.Second), end.Add(-time.Second)} {
			observe(&span, new(listed(at)), at)
		}
		coverage := span.Coverage(statement.Processor, match.Terms{})
		require.False(t, covers(coverage, start.Add(-time.Second)), name)
		require.True(t, covers(coverage, start.Add(2*time.Second)), name)
		require.True(t, covers(coverage, end.Add(-2*time.Second)), name)
		require.False(t, covers(coverage, end.Add(time.Second)), name)
	}
}

func TestABatchVouchesOnlyForWhatIsOlderThanTheDelay(t *testing.T) {
	var span match.Span
	for _, at := range []time.Time{march, march.Add(2 * day)} {
		observe(&span, &statement.Line{Time: at}, at)
	}
	observe(&span, &statement.Line{Time: march.Add(4 * day), Kind: statement.Payout}, time.Time{})
	coverage := span.Coverage(statement.Processor, match.Terms{})
	require.True(t, covers(coverage, march.Add(day-time.Hour)))
	require.False(t, covers(coverage, march.Add(day+time.Hour)))
	require.True(t, covers(span.Coverage(statement.Processor, match.Terms{Delay: new(day)}), march.Add(day+time.Hour)))
	require.False(t, covers(span.Coverage(statement.Processor, match.Terms{Delay: new(5 * day)}), march))
}

func TestAPaymentThatWasBookedLateDoesNotStretchAStatement(t *testing.T) {
	var span match.Span
	observe(&span, &statement.Line{Time: march.Add(time.Second)}, march.Add(time.Second))
	observe(&span, &statement.Line{Time: march.Add(time.Hour)}, march.Add(5*time.Hour))
	require.False(t, covers(span.Coverage(statement.Processor, match.Terms{}), march.Add(2*time.Hour)))
}

func TestAStatementReachesOverShortGapsOnly(t *testing.T) {
	days := func(from, to int) match.Coverage {
		return match.Coverage{From: march.AddDate(0, 0, from), To: march.AddDate(0, 0, to)}
	}
	require.Equal(t, days(1, 6), days(5, 6).Reach([]match.Coverage{days(0, 1)}), "a skipped file")
	require.Equal(t, days(0, 5), days(0, 1).Reach([]match.Coverage{days(5, 6)}), "the same, imported in the other order")
	require.Equal(t, days(60, 61), days(60, 61).Reach([]match.Coverage{days(0, 1), days(120, 121)}), "months that nobody imported")
	require.Equal(t, days(0, 1), days(3, 1).Reach([]match.Coverage{days(0, -2), days(1, -1), days(2, 0)}), "daily files, three days late")
}

func TestEqualPayoutsTakeOneBankEntryEach(t *testing.T) {
	amount := money.Money{Amount: 5000, Currency: "USD"}
	payouts := []*match.Payout{{Name: "po_a", Money: amount, Due: march}, {Name: "po_b", Money: amount, Due: march.Add(day)}, {Name: "po_c", Money: amount, Due: march.Add(2 * day)}}
	bank := match.Listing{Level: statement.Bank, Currencies: []money.Currency{"USD"}, Last: march.Add(20 * day), Coverage: match.Coverage{From: march, To: march.Add(15 * day)}}
	matched := match.NewPayouts(payouts, []match.Listing{bank})
	matched.Bank(&match.Entry{Money: amount, Time: march.Add(day)})
	matched.Bank(&match.Entry{Money: money.Money{Amount: 5000, Currency: "EUR"}, Time: march.Add(day)})
	matched.Bank(&match.Entry{Money: amount, Time: march.Add(2 * day), References: []string{"PO-A"}})
	matched.Conclude()
	require.Equal(t, []string{"po_a", "po_b"}, []string{matched.Arrivals[0].Payout.Name, matched.Arrivals[1].Payout.Name})
	require.Len(t, matched.Problems, 1)
	require.Equal(t, []any{match.MissingInStatement, "po_c"}, []any{matched.Problems[0].Problem, matched.Problems[0].Payout.Name})
}

func observe(span *match.Span, line *statement.Line, bookedAt time.Time) {
	span.Observe(line)
	span.ObserveMatch(bookedAt)
}
