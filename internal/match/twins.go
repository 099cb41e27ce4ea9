package match

import (
	"cmp"
	"slices"
	"time"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/statement"
)

const (
	// TwinsWithin is how far apart two kinds of report may date a line that they both name, or a payout.
	TwinsWithin = bankDelay
	// So many lines are tried for one, which keeps a crowd of equal amounts linear.
	mostTwinsTried = 64
)

// Sighting is a stored line that another kind of report may list too.
type Sighting struct {
	*statement.Line
	// Twin is the key of the line that counts instead of this one.
	Key, Twin id.ID
	State     State
	// New says that it is of the file that is being imported.
	New bool
	// Stranger says that it is about no payment of Semel's, whatever its state.
	Stranger bool
}

// Twins are one line in two kinds of report, by their places among the sightings.
type Twins struct {
	Counted, Relisted int
	// Named is false if only their amount and time say so.
	Named bool
}

// FindTwins pairs new lines with earlier ones of other series, each with one of a series at most. The sightings all
// have one amount, and are in order of time.
func FindTwins(sightings []Sighting) []Twins {
	f := twinFinder{all: sightings, paired: map[pairing]bool{}}
	for i, s := range sightings {
		switch {
		case s.State == Relisted:
			f.paired[pairing{s.Twin, s.Series}] = true
		case s.New:
			f.fresh = append(f.fresh, i)
		default:
			f.earlier = append(f.earlier, i)
		}
	}
	if len(f.fresh) == 0 || len(f.earlier) == 0 {
		return nil
	}
	f.pairByName()
	f.pairByTime(false)
	f.pairByTime(true)
	return f.found
}

// pairing says that a line has its twin in a series.
type pairing struct {
	key    id.ID
	series statement.Series
}

type twinFinder struct {
	all            []Sighting
	fresh, earlier []int
	paired         map[pairing]bool
	found          []Twins
}

func (f *twinFinder) pairByName() {
	byName := map[string][]int{}
	for _, i := range f.earlier {
		for _, name := range f.all[i].names() {
			byName[name] = append(byName[name], i)
		}
	}
	f.fresh = slices.DeleteFunc(f.fresh, func(i int) bool {
		return slices.ContainsFunc(f.all[i].names(), func(name string) (paired bool) {
			byName[name], paired = f.pair(i, byName[name], true, func(a, b *Sighting) bool { return a.Time.Sub(b.Time).Abs() <= TwinsWithin })
			return paired
		})
	})
}

// pairByTime pairs lines whose times agree, loosely as far as an unknown zone or a payout's way to the bank allows.
func (f *twinFinder) pairByTime(loosely bool) {
	candidates := f.earlier
	f.fresh = slices.DeleteFunc(f.fresh, func(i int) (paired bool) {
		candidates, paired = f.pair(i, candidates, false, func(a, b *Sighting) bool { return a.meets(b, loosely) })
		return paired
	})
}

// pair gives a new line the first candidate that fits it. It returns those that later lines may still want.
func (f *twinFinder) pair(fresh int, candidates []int, named bool, near func(a, b *Sighting) bool) (rest []int, paired bool) {
	line := &f.all[fresh]
	taken := func(other *Sighting) bool {
		return other.Series == line.Series || f.paired[pairing{other.Key, line.Series}]
	}
	for len(candidates) > 0 {
		if first := &f.all[candidates[0]]; !taken(first) && (!first.Time.Before(line.Time) || near(line, first)) {
			break
		}
		candidates = candidates[1:]
	}
	for _, i := range candidates[:min(len(candidates), mostTwinsTried)] {
		other := &f.all[i]
		if taken(other) || !near(line, other) || line.contradicts(other) {
			continue
		}
		twins := Twins{i, fresh, named}
		if !line.givesWayTo(other) {
			if twins = (Twins{fresh, i, named}); line.State != Matched || !other.givesWayTo(line) {
				continue
			}
		}
		f.paired[pairing{other.Key, line.Series}], f.found = true, append(f.found, twins)
		return candidates, true
	}
	return candidates, false
}

// names leaves out a bank's references, which may be the same every day.
func (s *Sighting) names() []string {
	if s.Level != statement.Processor || s.State == Matched {
		return nil
	}
	names := []string{s.PaymentID, s.ChargeID, s.OperationID, s.Reference, s.OrderID, s.ID}
	if s.Kind == statement.Payout {
		names = append(append(names, s.Payout), s.References...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func (s *Sighting) contradicts(other *Sighting) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return s.Kind == statement.Payout != (other.Kind == statement.Payout) ||
		differ(s.PaymentID, other.PaymentID) || differ(s.ChargeID, other.ChargeID) || differ(s.Reference, other.Reference) ||
		s.Format == other.Format && differ(s.Account, other.Account)
}

// givesWayTo reports whether the other line can count instead of this one. A line about a payment of Semel's stands
// only for its like, or for a line that was set aside because it names no payment at all.
func (s *Sighting) givesWayTo(other *Sighting) bool {
	differed := other.State == Differs || other.State == Resolved
	switch {
	case s.Level != statement.Processor:
		return true
	case s.State == Matched:
		return false
	case s.State == Differs:
		return differed || s.Stranger && other.State != Matched
	}
	return other.State != Matched && (!differed || other.Stranger) || s.State == Outside && cmp.Or(s.PaymentID, s.ChargeID) == ""
}

func (s *Sighting) meets(other *Sighting, loosely bool) bool {
	var slack time.Duration
	switch {
	case s.DateOnly && other.DateOnly && (!loosely || s.Kind != statement.Payout):
		return s.Time.Format(time.DateOnly) == other.Time.Format(time.DateOnly)
	case loosely && s.Kind == statement.Payout:
		slack = TwinsWithin
	case loosely && (s.ZoneUnknown || other.ZoneUnknown):
		slack = widestZone
	}
	return s.Time.Before(other.end().Add(slack)) && other.Time.Before(s.end().Add(slack))
}

// end allows for a report that drops seconds.
func (s *Sighting) end() time.Time {
	if s.DateOnly {
		return s.Time.Add(day)
	}
	return s.Time.Add(time.Minute)
}
