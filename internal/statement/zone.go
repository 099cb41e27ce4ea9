package statement

import (
	"cmp"
	"strings"
	"sync"
	"time"
)

// abbreviations stand for a region and not an offset, since Adyen writes PST in June. Those that mean several
// regions, such as CST and IST, are left out.
var abbreviations = zoneTable(map[string]string{
	"America/Los_Angeles": "PST,PDT", "America/Denver": "MDT", "America/Chicago": "CDT", "America/New_York": "EST,EDT",
	"America/Sao_Paulo": "BRT", "Europe/London": "BST", "Europe/Lisbon": "WET,WEST", "Europe/Amsterdam": "CET,CEST",
	"Europe/Helsinki": "EET,EEST", "Asia/Singapore": "SGT", "Asia/Hong_Kong": "HKT", "Asia/Seoul": "KST",
	"Asia/Tokyo": "JST", "Australia/Perth": "AWST", "Australia/Sydney": "AEDT", "Australia/Brisbane": "AEST",
	"Pacific/Auckland": "NZST,NZDT",
})

// labels are Square's names for the zones of the countries that it serves.
var labels = zoneTable(map[string]string{
	"America/New_York": "Eastern Time (US & Canada)", "America/Chicago": "Central Time (US & Canada)",
	"America/Denver": "Mountain Time (US & Canada)", "America/Los_Angeles": "Pacific Time (US & Canada)",
	"America/Halifax": "Atlantic Time (Canada)", "America/St_Johns": "Newfoundland", "America/Regina": "Saskatchewan",
	"America/Phoenix": "Arizona", "America/Juneau": "Alaska", "Pacific/Honolulu": "Hawaii",
	"America/Indiana/Indianapolis": "Indiana (East)", "Europe/London": "London,Edinburgh", "Europe/Dublin": "Dublin",
	"Europe/Paris": "Paris", "Europe/Madrid": "Madrid", "Asia/Tokyo": "Tokyo,Osaka,Sapporo",
	"Australia/Sydney": "Sydney,Canberra,Melbourne", "Australia/Brisbane": "Brisbane", "Australia/Hobart": "Hobart",
	"Australia/Adelaide": "Adelaide", "Australia/Darwin": "Darwin", "Australia/Perth": "Perth",
})

func zoneTable(namesByZone map[string]string) map[string]string {
	table := map[string]string{}
	for zone, names := range namesByZone {
		for name := range strings.SplitSeq(names, ",") {
			table[strings.ToUpper(name)] = zone
		}
	}
	return table
}

// zones saves reading a zone's rules for every line. Only real zones enter it.
var zones sync.Map

func loadZone(name string) *time.Location {
	if cached, ok := zones.Load(name); ok {
		return cached.(*time.Location)
	}
	// "Local" would make a file's times depend on the machine that reads it.
	if name == "" || name == "Local" || strings.Contains(name, ".") || strings.Contains(name, "//") {
		return nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil
	}
	zones.Store(strings.Clone(name), zone)
	return zone
}

// parseOffset reads Z, UTC, +09:00, -0500 or GMT+1.
func parseOffset(text string) *time.Location {
	rest := strings.TrimPrefix(strings.TrimPrefix(text, "UTC"), "GMT")
	if text == "Z" || rest == "" && text != "" {
		return time.UTC
	}
	if len(rest) < 2 || rest[0] != '+' && rest[0] != '-' {
		return nil
	}
	hours, minutes, _ := strings.Cut(rest[1:], ":")
	if len(hours) == 4 {
		hours, minutes = hours[:2], hours[2:]
	}
	h, m := number(hours), number(cmp.Or(minutes, "0"))
	if h < 0 || h > 14 || m < 0 || m > 59 {
		return nil
	}
	if rest[0] == '-' {
		h, m = -h, -m
	}
	return time.FixedZone("", (h*60+m)*60)
}

// resolveZone prefers what the file says for certain, then the option, then an abbreviation. It may find none.
func (s *settings) resolveZone(name string) *time.Location {
	if name == "" {
		return s.zone
	}
	upper := strings.ToUpper(name)
	if zone := parseOffset(upper); zone != nil {
		return zone
	}
	if strings.Contains(name, "/") {
		return cmp.Or(loadZone(name), s.zone)
	}
	return cmp.Or(loadZone(labels[upper]), s.zone, loadZone(abbreviations[upper]))
}

// setTime books the entry on day, at the stamp's time if it has one, in the stamp's zone or else the named one.
func (s *settings) setTime(e *entry, day time.Time, at stamp, zoneName string) {
	zoneName = cmp.Or(at.zone, zoneName)
	zone := s.resolveZone(zoneName)
	e.DateOnly, e.ZoneUnknown = !at.hasClock, zone == nil
	year, month, date := day.Date()
	e.Time = time.Date(year, month, date, 0, 0, int(at.clock/time.Second), int(at.clock%time.Second), cmp.Or(zone, time.UTC))
	// When clocks go back an hour comes twice, and only the abbreviation tells which is meant.
	if name, _ := e.Time.Zone(); name != zoneName && abbreviations[zoneName] != "" {
		for _, other := range []time.Time{e.Time.Add(-time.Hour), e.Time.Add(time.Hour)} {
			if name, _ := other.Zone(); name == zoneName && other.Hour() == e.Time.Hour() {
				e.Time = other
			}
		}
	}
}

// setISOTime books the entry at a time from a format that writes the year first.
func (r *reader) setISOTime(e *entry, text, zoneName string) error {
	at, ok := parseStamp(text, time.Time{})
	day, certain := at.day(yearFirst)
	if !ok || !certain || day.Year() < 1970 { // A serial number has no epoch here.
		return r.doubt(e.Number, faultAt(0, "%s is not a date", quote(text)))
	}
	r.setTime(e, day, at, zoneName)
	return nil
}
