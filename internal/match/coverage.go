package match

import (
	"time"

	"github.com/semel/semel/internal/statement"
)

const (
	day = 24 * time.Hour
	// The delays allowed unless the importer states one. A bank's outlasts a weekend with two holidays.
	processorDelay, bankDelay = 3 * day, 5 * day
	// widestZone is how far a clock can be from UTC.
	widestZone = 14 * time.Hour
	// Bridge is the longest gap between two statements in which something still counts as missing. A longer one
	// is taken for statements that were not imported.
	Bridge = 10 * day
)

// Coverage is the booking times, from From and before To, for which a statement should list everything. To is
// before From while the delay has not run out.
type Coverage struct{ From, To time.Time }

// Terms are what the importer says about a statement. Each is optional.
type Terms struct {
	From, To time.Time
	Delay    *time.Duration
}

// Span gathers the times of a statement's lines.
type Span struct {
	Edges
	// oldest and newest are the booking times of the entries that its lines matched.
	oldest, newest time.Time
	// precision is the finest unit in which a line gave its time.
	precision time.Duration
	zoneSlack time.Duration
}

// ObserveMatch takes the booking time of the entry that a line matched, or zero.
func (s *Span) ObserveMatch(bookedAt time.Time) { Widen(&s.oldest, &s.newest, bookedAt) }

// Observe takes a line's time.
func (s *Span) Observe(line *statement.Line) {
	if line.Time.IsZero() {
		return
	}
	s.add(line.Time)
	precision := time.Second
	if line.DateOnly {
		precision = day
	} else if line.Time.Unix()%60 == 0 {
		precision = time.Minute
	}
	if s.precision == 0 || precision < s.precision {
		s.precision = precision
	}
	if line.ZoneUnknown {
		s.zoneSlack = widestZone
	}
}

// Widen moves first and last so that they hold at, unless that is zero.
func Widen(first, last *time.Time, at time.Time) {
	if !at.IsZero() && (first.IsZero() || at.Before(*first)) {
		*first = at
	}
	if at.After(*last) {
		*last = at
	}
}

// Coverage says what the statement vouches for: its period less the delay and, unless a delay is stated, also
// whatever was booked between two entries that it lists. The second needs no time zone.
func (s *Span) Coverage(level statement.Level, terms Terms) Coverage {
	delay := processorDelay
	if terms.Delay != nil {
		delay = *terms.Delay
	} else if level != statement.Processor {
		delay = bankDelay
	}
	start, end := s.First, s.Last.Add(s.precision)
	var c Coverage
	if !s.First.IsZero() {
		c = Coverage{start.Add(s.zoneSlack), end.Add(-s.zoneSlack - delay)}
	}
	if level != statement.Processor {
		c.From = start // Banks count in days, and payouts are due on one.
	}
	between := s.newest.Add(time.Microsecond)
	switch {
	case s.oldest.IsZero():
	case s.First.IsZero() || s.oldest.After(end.Add(s.zoneSlack)) || s.newest.Before(start.Add(-day)):
		// The file's times are not those of the payments, so only the entries tell what it is about.
		c = Coverage{s.oldest, earlier(between, c.To)}
		if terms.Delay == nil {
			c.To = between
		}
	default:
		if s.oldest.After(start.Add(-day)) {
			c.From = earlier(c.From, s.oldest)
		}
		// A file whose clock runs on long after its newest payment is a batch, which may leave some to the next.
		if terms.Delay == nil && s.Last.Sub(s.newest) < day+s.zoneSlack {
			c.To = later(c.To, earlier(between, end.Add(s.zoneSlack)))
		}
	}
	if !terms.From.IsZero() {
		c.From = terms.From
	}
	if !terms.To.IsZero() {
		c.To = earlier(later(c.To, terms.To.Add(-delay)), terms.To)
	}
	if c.From.IsZero() {
		return Coverage{}
	}
	return c
}

// Reach extends a statement's coverage over the gaps to the account's other statements, and over what their delay
// had left open.
func (c Coverage) Reach(others []Coverage) Coverage {
	var earliest, judged time.Time
	reach := c
	for _, other := range others {
		switch {
		case !other.From.After(c.From) && c.From.Sub(later(other.From, other.To)) <= Bridge:
			if earliest.IsZero() || other.From.Before(earliest) {
				earliest = other.From
			}
			judged = later(judged, other.To)
		case other.From.After(c.From) && other.From.Sub(later(c.From, c.To)) <= Bridge:
			reach.To = later(reach.To, earlier(other.From, other.To))
		}
	}
	if !earliest.IsZero() {
		reach.From = earlier(c.From, later(earliest, judged))
	}
	return reach
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
