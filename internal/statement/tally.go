package statement

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/semel/semel/internal/money"
)

const (
	// Remembering which lines came before takes about 25 bytes each.
	maxEntries  = 20_000_000
	maxWarnings = 100
	// Leaves room to add one more amount, or a balance, to a total.
	maxTotal = 1 << 62
)

// tally takes the entries of a file: it identifies them, adds them up and hands them on.
type tally struct {
	each    func(Line) error
	totals  map[money.Currency]*Total
	entries int
	// seen counts entries by the start of their identity's hash.
	seen     map[[8]byte]uint32
	scratch  []byte
	warnings []string
	unlisted int
	doubted  bool
}

func newTally(each func(Line) error) *tally {
	return &tally{each: each, totals: map[money.Currency]*Total{}, seen: map[[8]byte]uint32{}, warnings: []string{}}
}

func (r *reader) add(e *entry) error {
	e.Format, e.Account, e.Text = r.format, tidy(cmp.Or(e.Account, r.account)), tidy(e.Text)
	if r.entries++; r.entries > maxEntries {
		return faultAt(e.Number, "the file has more than %d entries; split it", maxEntries)
	}
	total := r.totals[e.Currency]
	if total == nil {
		total = &Total{Currency: e.Currency}
		r.totals[e.Currency] = total
	}
	total.Entries++
	total.Credit += e.credit
	total.Debit += e.debit
	if total.Credit > maxTotal || total.Debit > maxTotal {
		return faultAt(e.Number, "the total in %s is too large", e.Currency)
	}
	if e.Net != e.Gross-e.Fee {
		r.warn(e.Number, "gross %s less fee %s is not the net, %s", e.money(e.Gross), e.money(e.Fee), e.money(e.Net))
	}
	if r.each == nil && e.ID == "" {
		return nil
	}
	r.identify(e)
	if r.each == nil {
		return nil
	}
	return r.each(e.Line)
}

// identify sets Key and what goes with it. Keys are stored, so a change here makes old files count again.
func (t *tally) identify(e *entry) {
	e.Anonymous = !e.placed && len(e.References) == 0 && cmp.Or(e.ID, e.Reference, e.OrderID, e.PaymentID, e.ChargeID, e.OperationID) == ""
	identity := append(append(t.scratch[:0], cmp.Or(e.series, string(e.Format))...), 0)
	e.Series = Series(crc32.ChecksumIEEE(identity))
	if e.ID != "" {
		identity = append(identity, e.ID...)
	} else {
		// The clock as the file shows it, so that another --time-zone gives the same Key, and only to the minute,
		// because a spreadsheet drops seconds.
		_, offset := e.Time.Zone()
		identity = binary.AppendVarint(append(identity, 0), (e.Time.Unix()+int64(offset))/60)
		identity = append(binary.AppendVarint(identity, e.Gross), e.Currency...)
		identity = append(append(identity, e.Account...), 0)
		for _, part := range e.content {
			// Banks wrap and pad the same text differently from one export to the next.
			for word := range strings.SplitSeq(tidy(part), " ") {
				identity = append(identity, word...)
			}
			identity = append(identity, 0)
		}
	}
	t.scratch = identity
	hash := sha256.Sum256(identity)
	earlier := t.seen[[8]byte(hash[:])]
	t.seen[[8]byte(hash[:])]++
	if earlier > 0 && e.ID != "" {
		e.Repeat = int(earlier)
		t.warn(e.Number, "the id %s is also on an earlier line", quote(e.ID))
	} else {
		e.Alike = int(earlier)
	}
	e.Key = Key(hash[:]).Skip(e.Alike)
}

func (t *tally) warn(line int, format string, args ...any) {
	if len(t.warnings) >= maxWarnings {
		t.unlisted++
		return
	}
	t.warnings = append(t.warnings, faultAt(line, format, args...).Error())
}

// doubt reports a fault that spoils a line but not the totals. When only those are wanted it is one warning.
func (t *tally) doubt(line int, fault error) error {
	if fault == nil || t.each != nil {
		return placed(line, fault)
	}
	if !t.doubted {
		t.doubted = true
		t.warnings = append(t.warnings, placed(line, fault).Error()+"; the totals stand, but the file cannot be imported so")
	}
	return nil
}

func (t *tally) summary(format Format) Summary {
	summary := Summary{Format: format, Totals: []Total{}, Warnings: t.warnings}
	for _, currency := range slices.Sorted(maps.Keys(t.totals)) {
		summary.Totals = append(summary.Totals, *t.totals[currency])
	}
	if t.unlisted > 0 {
		summary.Warnings = append(summary.Warnings, fmt.Sprintf("and %d more warnings", t.unlisted))
	}
	return summary
}
