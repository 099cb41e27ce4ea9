package statement

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// field is something that a column of a table can hold.
type field int

const (
	fieldID field = iota
	fieldType
	fieldDate
	fieldTime
	fieldZone
	fieldCurrency
	fieldDirection
	fieldReference
	fieldOperation
	fieldOrderID
	fieldPaymentID
	fieldChargeID
	fieldOperationID
	fieldPayout
	fieldPayoutDate
	fieldAccount
	fieldText
	fieldOriginalCurrency
	// The fields from here on are amounts.
	fieldOriginal
	fieldGross
	fieldFee
	fieldNet
	fieldCredit
	fieldDebit
	// The fields from here on belong to one format, and cannot be mapped.
	fieldGrossCredit
	fieldGrossDebit
	fieldCommission
	fieldMarkup
	fieldSchemeFees
	fieldInterchange
	fieldCash
	fieldGiftCard
	fieldOtherTender
	fieldCount
)

// fieldNames are for Options.Columns.
var fieldNames = [fieldGrossCredit]string{
	"id", "type", "date", "time", "zone", "currency", "direction", "reference", "operation", "order_id", "payment_id",
	"charge_id", "operation_id", "payout", "payout_date", "account", "text", "original_currency", "original",
	"gross", "fee", "net", "credit", "debit",
}

// layout describes a format that is a table.
type layout struct {
	format Format
	// headers lists each field's possible headers, best first.
	headers map[field][]string
	// signs are sets of fields. A header row that has all of one set is this format's.
	signs [][]field
	// start returns what completes each entry of a table, and what checks the table at its end, if anything does.
	start func(*table) (complete func(*entry), finish func())
}

var layouts = []layout{sandboxLayout, adyenLayout, squareLayout, stripeItemizedLayout, stripeHistoryLayout, mappedLayout}

// fold makes "Created (UTC)" and "created_utc" the same word.
func fold(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			return unicode.ToLower(c)
		}
		return -1
	}, width.Fold.String(text))
}

// header is a row that names a layout's columns.
type header struct {
	layout *layout
	line   int
	names  []string
	folded []string
	// columns holds each field's position, or -1.
	columns [fieldCount]int
}

func (h *header) has(f field) bool { return h.columns[f] >= 0 }

// headerSearch looks for the header among the first rows of a file, and remembers the row that came nearest.
type headerSearch struct {
	settings  *settings
	nearest   *Error
	bestScore int
}

// Titles and export details above a header take a few rows.
const maxRowsAboveHeader = 100

func (s *headerSearch) match(line int, cells []string) *header {
	if len(cells) < 2 {
		return nil
	}
	h := header{line: line, names: slices.Clone(cells)}
	for _, cell := range cells {
		h.folded = append(h.folded, fold(cell))
	}
	mapped := s.settings.columns
	for i := range layouts {
		h.layout = &layouts[i]
		if format := s.settings.format; format != h.layout.format && (format != "" || h.layout.format == Mapped && len(mapped) == 0) {
			continue
		}
		found := 0
		var absent []string
		for f := range fieldCount {
			candidates := h.layout.headers[f]
			if name, given := mapped[f]; given {
				candidates = []string{name}
			}
			if h.columns[f] = h.find(candidates); h.has(f) {
				found++
			} else if name, given := mapped[f]; given {
				absent = append(absent, quote(name))
			}
		}
		// A mapping that names the amounts is the whole story; one that does not adds to a known format.
		if h.layout.format != Mapped && s.settings.format == "" && mapsAmounts(mapped) {
			continue
		}
		lacking := h.lacking()
		if len(absent) == 0 && len(lacking) == 0 {
			return &h
		}
		// With fewer columns than this, a row's likeness to a format is chance.
		const convincing = 5
		if found > s.bestScore && (found >= convincing && len(lacking) <= 2 || h.layout.format == Mapped || s.settings.format != "") {
			s.bestScore, s.nearest = found, h.explain(absent, lacking)
		}
	}
	return nil
}

func mapsAmounts(columns map[field]string) bool {
	return columns[fieldNet] != "" || columns[fieldGross] != "" || columns[fieldCredit] != ""
}

func (h *header) find(candidates []string) int {
	for _, candidate := range candidates {
		// Two headers may differ only in what fold drops, as in "Amount ($)" and "Amount (€)".
		if column := slices.Index(h.names, candidate); column >= 0 {
			return column
		}
		if column := slices.Index(h.folded, fold(candidate)); column >= 0 {
			return column
		}
	}
	return -1
}

// lacking returns the fewest fields that would complete one of the layout's signs.
func (h *header) lacking() []field {
	var fewest []field
	for i, sign := range h.layout.signs {
		if missing := slices.DeleteFunc(slices.Clone(sign), h.has); i == 0 || len(missing) < len(fewest) {
			fewest = missing
		}
	}
	return fewest
}

func (h *header) explain(absent []string, lacking []field) *Error {
	if len(absent) > 0 {
		return faultAt(h.line, "the header has no column %s", strings.Join(absent, " or "))
	}
	if h.layout.format == Mapped {
		return faultAt(0, "%s", needColumns)
	}
	for _, f := range lacking {
		absent = append(absent, fmt.Sprintf("%q", h.layout.headers[f][0]))
	}
	return faultAt(h.line, "the header is like that of %s, but has no column %s; export it too, or if the file is "+
		"something else, %s", h.layout.format, strings.Join(absent, " or "), needColumns)
}

const needColumns = "name its columns with --column: date=HEADER, and net=HEADER, gross=HEADER, or credit=HEADER and debit=HEADER"

// miss says why no header was found.
func (s *headerSearch) miss() error {
	switch {
	case s.nearest != nil:
		return s.nearest
	case len(s.settings.columns) > 0:
		return faultAt(0, "none of the first %d rows has the headers given with --column", maxRowsAboveHeader)
	case s.settings.format != "" && s.settings.format != Mapped:
		return faultAt(0, "the file is not in the format %s", s.settings.format)
	}
	return faultAt(0, "the format is not recognised; for another CSV or xlsx file, %s", needColumns)
}
