package match_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/statement"
)

// twins pairs the lines of a new report with those of an earlier one.
func twins(state match.State, earlier, fresh []statement.Line) []match.Twins {
	var sightings []match.Sighting
	for i, line := range slices.Concat(earlier, fresh) {
		sighting := match.Sighting{Line: &line, Key: id.ID{byte(i), 1}, State: state}
		if line.Level = statement.Processor; i >= len(earlier) {
			line.Series, sighting.New, sighting.State = 1, true, match.Outside
		}
		sightings = append(sightings, sighting)
	}
	slices.SortStableFunc(sightings, func(a, b match.Sighting) int { return a.Time.Compare(b.Time) })
	return match.FindTwins(sightings)
}

func TestWhichLinesOfTwoReportsAreOne(t *testing.T) {
	type line = statement.Line
	noon := march.Truncate(day).Add(12 * time.Hour)
	for name, c := range map[string]struct {
		state          match.State
		earlier, fresh line
		same           bool
	}{
		"one minute":                   {match.Outside, line{Time: noon.Add(59 * time.Second)}, line{Time: noon}, true},
		"another hour":                 {match.Outside, line{Time: noon}, line{Time: noon.Add(time.Hour)}, false},
		"another hour in some zone":    {match.Outside, line{Time: noon}, line{Time: noon.Add(time.Hour), ZoneUnknown: true}, true},
		"a day and a time in it":       {match.Outside, line{Time: noon}, line{Time: noon.Truncate(day), DateOnly: true}, true},
		"two days":                     {match.Outside, line{Time: noon, DateOnly: true}, line{Time: noon.Add(day), DateOnly: true, ZoneUnknown: true}, false},
		"one payment, dated otherwise": {match.Outside, line{Time: noon, PaymentID: "a"}, line{Time: noon.Add(2 * day), OrderID: "a"}, true},
		"two payments":                 {match.Outside, line{Time: noon, PaymentID: "a"}, line{Time: noon, PaymentID: "b"}, false},
		"two accounts":                 {match.Outside, line{Time: noon, Account: "a"}, line{Time: noon, Account: "b"}, false},
		"a payout and something else":  {match.Booked, line{Time: noon, Kind: statement.Payout}, line{Time: noon}, false},
		"ours and a nameless line":     {match.Matched, line{Time: noon}, line{Time: noon}, true},
		"ours and a stranger's":        {match.Matched, line{Time: noon}, line{Time: noon, PaymentID: "b"}, false},
	} {
		require.Equal(t, c.same, len(twins(c.state, []line{c.earlier}, []line{c.fresh})) == 1, name)
	}
}

func TestTwoReportsOfOverlappingPeriodsShareExactlyTheOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all []statement.Line
		for hour := range 10 {
			at := statement.Line{Time: march.Add(time.Duration(hour) * time.Hour)}
			all = append(all, slices.Repeat([]statement.Line{at}, rapid.IntRange(0, 20).Draw(t, "equal lines"))...)
		}
		from := func(label string) int {
			at := march.Add(time.Duration(rapid.IntRange(0, 10).Draw(t, label)) * time.Hour)
			i, _ := slices.BinarySearchFunc(all, at, func(line statement.Line, at time.Time) int { return line.Time.Compare(at) })
			return i
		}
		end, start := from("the first ends"), from("the second starts")
		require.Len(t, twins(match.Outside, all[:end], all[start:]), max(0, end-start))
	})
}
