package statement

import (
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// dateOrders is a set of ways to read three numbers as a date.
type dateOrders uint8

const (
	dayFirst dateOrders = 1 << iota
	monthFirst
	yearFirst
	anyOrder = dayFirst | monthFirst | yearFirst
)

// stamp is a written date and time taken apart.
type stamp struct {
	// orders are those in which the date exists, and days holds the date in each, as midnight UTC.
	orders   dateOrders
	days     [3]time.Time
	clock    time.Duration
	hasClock bool
	// zone is what follows the time: an offset or a name.
	zone string
}

// day is the date, if every allowed order that gives one gives the same.
func (s stamp) day(allowed dateOrders) (day time.Time, certain bool) {
	for i, candidate := range s.days {
		if s.orders&allowed&(1<<i) != 0 {
			if certain && !candidate.Equal(day) {
				return time.Time{}, false
			}
			day, certain = candidate, true
		}
	}
	return day, certain
}

// parseStamp accepts dates as programs, people and spreadsheets write them. serialEpoch is a spreadsheet's day 0.
func parseStamp(text string, serialEpoch time.Time) (stamp, bool) {
	var s stamp
	if colon := strings.IndexByte(text, ':'); colon > 0 {
		start := len(strings.TrimRightFunc(text[:colon], isDigit))
		var ok bool
		if s.clock, s.zone, ok = parseClock(text[start:]); !ok {
			return s, false
		}
		text, s.hasClock = strings.TrimSuffix(strings.TrimRight(text[:start], " ,"), "T"), true
	}
	parts, count := splitDate(text)
	switch {
	case count == 3:
		s.readParts(parts)
	case count == 1 && len(text) == len("20060102"):
		s.readParts([3]string{text[:4], text[4:6], text[6:]})
	case count == 1 && len(text) == len("1700000000") && !s.hasClock:
		seconds, err := strconv.ParseInt(text, 10, 64)
		s.setInstant(time.Unix(seconds, 0).UTC())
		s.zone = "Z"
		return s, err == nil
	case count > 0 && len(parts[0]) == len("45000") && !s.hasClock:
		serial, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
		// From 1982 to 2064, so that other numbers are not taken for dates.
		if err != nil || serial < 30_000 || serial > 60_000 {
			return s, false
		}
		s.setInstant(serialEpoch.Add(time.Duration(math.Round(serial*86400)) * time.Second))
		s.hasClock = s.clock != 0
	}
	return s, s.orders != 0
}

func (s *stamp) setInstant(at time.Time) {
	day := at.Truncate(24 * time.Hour)
	s.orders, s.days, s.clock, s.hasClock = anyOrder, [3]time.Time{day, day, day}, at.Sub(day), true
}

// splitDate returns the runs of digits and of letters. The count is 0 if there are more than three.
func splitDate(text string) (parts [3]string, count int) {
	for {
		if text = strings.TrimLeft(text, "-/., "); text == "" {
			return parts, count
		}
		rest := strings.TrimLeftFunc(text, isDigit)
		if len(rest) == len(text) {
			rest = strings.TrimLeftFunc(text, unicode.IsLetter)
		}
		if count == len(parts) || len(rest) == len(text) {
			return parts, 0
		}
		parts[count], text = text[:len(text)-len(rest)], rest
		count++
	}
}

func (s *stamp) readParts(p [3]string) {
	var only time.Time
	switch {
	case len(p[0]) == 4 && isDigit(rune(p[0][0])):
		only = makeDay(p[0], p[1], p[2])
	case !isDigit(rune(p[0][0])):
		only = makeDay(p[2], p[0], p[1])
	case !isDigit(rune(p[1][0])):
		only = makeDay(p[2], p[1], p[0])
	default:
		s.days = [3]time.Time{makeDay(p[2], p[1], p[0]), makeDay(p[2], p[0], p[1]), makeDay(p[0], p[1], p[2])}
	}
	for i := range s.days {
		if !only.IsZero() {
			s.days[i] = only
		}
		if !s.days[i].IsZero() {
			s.orders |= 1 << i
		}
	}
}

// makeDay returns midnight UTC of a date, or the zero time if there is no such date.
func makeDay(yearText, monthText, dayText string) time.Time {
	year, month, day := number(yearText), number(monthText), number(dayText)
	if len(monthText) >= 3 {
		month = -1
		for m := time.January; m <= time.December; m++ {
			if name := m.String(); len(monthText) <= len(name) && strings.EqualFold(monthText, name[:len(monthText)]) {
				month = int(m)
			}
		}
	}
	if len(yearText) == 2 && year >= 0 {
		year = 1980 + (year+20)%100
	}
	date := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	if year < 1970 || year > 2200 || month < 1 || month > 12 || len(dayText) > 2 || day < 1 || date.Day() != day {
		return time.Time{}
	}
	return date
}

// number reads up to nine digits. Anything else is -1.
func number(text string) int {
	if text == "" || len(text) > 9 {
		return -1
	}
	n := 0
	for _, c := range text {
		if !isDigit(c) {
			return -1
		}
		n = n*10 + int(c-'0')
	}
	return n
}

// parseClock reads a time of day such as 9:05, 21:05:07.25 or 9:05 PM, and returns what follows it.
func parseClock(text string) (clock time.Duration, rest string, ok bool) {
	digits := func() string {
		before := text
		text = strings.TrimLeftFunc(text, isDigit)
		return before[:len(before)-len(text)]
	}
	after := func(separator string) (found bool) {
		text, found = strings.CutPrefix(text, separator)
		return found
	}
	hour, minute, second, nanos := number(digits()), -1, 0, 0
	if after(":") {
		minute = number(digits())
	}
	if after(":") {
		second = number(digits())
		if after(".") {
			nanos = number((digits() + "000000000")[:9])
		}
	}
	text = strings.TrimSpace(text)
	if half, zone, _ := strings.Cut(text, " "); strings.EqualFold(half, "AM") || strings.EqualFold(half, "PM") {
		if hour < 0 || hour > 12 {
			return 0, "", false
		}
		hour, text = hour%12, zone
		if strings.EqualFold(half, "PM") {
			hour += 12
		}
	}
	clock = time.Duration((hour*60+minute)*60+second)*time.Second + time.Duration(nanos)
	return clock, text, min(hour, minute, second) >= 0 && hour <= 24 && max(minute, second) < 60 && clock <= 24*time.Hour
}

// compactDay reads the YYMMDD of the bank formats.
func compactDay(text string) (time.Time, error) {
	if len(text) == len("060102") || len(text) == len("20060102") {
		year, month, day := text[:len(text)-4], text[len(text)-4:len(text)-2], text[len(text)-2:]
		date := makeDay(year, month, day)
		if first := makeDay(year, month, "1"); date.IsZero() && !first.IsZero() && month == "02" && (day == "29" || day == "30") {
			// Banks that count interest in 30-day months date it 30 February.
			date = first.AddDate(0, 1, -1)
		}
		if !date.IsZero() {
			return date, nil
		}
	}
	return time.Time{}, faultAt(0, "%s is not a date of the form YYMMDD", quote(text))
}

// parseTimeOfDay is parseClock that also takes a spreadsheet's fraction of a day.
func parseTimeOfDay(text string) (clock time.Duration, zone string, ok bool) {
	if fraction, err := strconv.ParseFloat(text, 64); err == nil && fraction >= 0 && fraction < 1 {
		return time.Duration(math.Round(fraction*86400)) * time.Second, "", true
	}
	return parseClock(text)
}
