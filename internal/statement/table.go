package statement

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
)

// rows calls do with every row below a table's header, each time that it is called.
type rows func(do func(line int, cells []string) error) error

// usualSerialEpoch is the day from which spreadsheets count dates.
var usualSerialEpoch = time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)

// table reads the rows of a CSV file or a sheet.
type table struct {
	*reader
	*header
	rows        rows
	serialEpoch time.Time
	// checkWidth is for CSV, where a row of another width has a stray separator or was cut short.
	checkWidth bool
	firstWidth int
	// surveyed is nil until some value could be read two ways.
	surveyed *survey
	// symbolCurrency gives the currency that a format means by a sign that several share.
	symbolCurrency func(symbol string) money.Currency
	// Most rows repeat these two cells from the row before.
	lastCode       string
	lastCurrency   money.Currency
	lastPayoutText string
	lastPayoutDate time.Time

	line  int
	cells []string
	// fault is the first in the current row. It saves checking after each cell.
	fault error
}

func (t *table) read() error {
	t.format = t.layout.format
	for _, column := range t.header.columns[fieldOriginal:] {
		if column >= 0 && slices.Contains(t.names[column+1:], t.names[column]) {
			return faultAt(t.header.line, "two columns are headed %s", quote(t.names[column]))
		}
	}
	complete, finish := t.layout.start(t)
	var e entry
	err := t.rows(func(line int, cells []string) error {
		t.line, t.cells = line, cells
		if !t.isEntry() {
			return t.fault
		}
		e = entry{content: e.content[:0]}
		t.readCommon(&e)
		if t.fault == nil {
			complete(&e)
		}
		if t.fault != nil {
			return t.fault
		}
		return t.add(&e)
	})
	if err == nil && finish != nil {
		finish()
	}
	return err
}

func (t *table) fail(err error) {
	if t.fault == nil {
		t.fault = placed(t.line, err)
	}
}

// complain makes the fault of a cell.
func (t *table) complain(f field, complaint string) error {
	if strings.Contains(t.cell(f), "\uFFFD") {
		complaint += "; if the file is not UTF-8, set --encoding"
	}
	return faultAt(t.line, "%s in column %s %s", quote(t.cell(f)), quote(t.names[t.header.columns[f]]), complaint)
}

func (t *table) cell(f field) string { return cellAt(t.cells, t.header.columns[f]) }

func cellAt(cells []string, column int) string {
	if column < 0 || column >= len(cells) {
		return ""
	}
	return tidy(cells[column])
}

var totalLabel = regexp.MustCompile(`(?i)^((grand |sub-? ?)?totals?|sum|summe|gesamt|totaal|totale|합계|合計):?( |$)`)

// isEntry passes over the rows that people add to a table, and fails one whose cells are out of place.
func (t *table) isEntry() bool {
	filled := func(cell string) bool { return tidy(cell) != "" }
	first := slices.IndexFunc(t.cells, filled)
	if first < 0 {
		return false
	}
	if !strings.ContainsFunc(t.cell(fieldDate), isDigit) {
		label := tidy(t.cells[first])
		isAmount := slices.Contains(t.header.columns[fieldOriginal:], first)
		switch {
		case totalLabel.MatchString(label):
			if totalLabel.FindString(label) != label {
				t.warn(t.line, "the row %s has no date, so it was taken for a total and not counted", quote(label))
			}
			return false
		case len(t.cells) == len(t.folded) && slices.EqualFunc(t.cells, t.folded, func(a, b string) bool { return fold(a) == b }):
			return false // Two files were joined.
		case !isAmount && !slices.ContainsFunc(t.cells[first+1:], filled):
			t.warn(t.line, "%s stands alone on its row, and was not counted", quote(label))
			return false
		}
	}
	if width := len(t.cells); t.checkWidth {
		t.firstWidth = cmp.Or(t.firstWidth, width)
		wide := width > len(t.names) && (width != t.firstWidth || slices.ContainsFunc(t.cells[len(t.names):], filled))
		if wide || width <= slices.Max(t.header.columns[fieldGross:fieldGrossCredit]) {
			t.fail(faultAt(0, "the row has %d cells but the header has %d", width, len(t.names)))
			return false
		}
		if width < len(t.names) && slices.ContainsFunc(t.names[width:], filled) {
			t.warn(t.line, "the row has %d cells but the header has %d", width, len(t.names))
		}
	}
	return true
}

// readCommon reads the fields that mean the same in every layout.
func (t *table) readCommon(e *entry) {
	e.Line = Line{
		Number: t.line, Level: Processor, Type: t.cell(fieldType), ID: t.identifier(fieldID),
		OrderID: t.identifier(fieldOrderID), PaymentID: t.identifier(fieldPaymentID), ChargeID: t.identifier(fieldChargeID),
		OperationID: t.identifier(fieldOperationID), Payout: t.identifier(fieldPayout), Account: t.cell(fieldAccount),
		Text: t.cell(fieldText), Currency: t.rowCurrency(),
	}
	for _, text := range []string{t.cell(fieldReference), t.cell(fieldOperation), e.OrderID, e.Text} {
		e.findNames(text)
	}
	if strings.EqualFold(e.OrderID, e.Reference) {
		e.OrderID = ""
	}
	t.readTimes(e)
}

var scientific = regexp.MustCompile(`^\d([.,]\d+)?E\+\d+$`)

// seriesOf names a kind of report by the columns from which its rows' keys come.
func (t *table) seriesOf(name string, fields ...field) string {
	for _, f := range fields {
		if name += "/"; t.has(f) {
			name += t.folded[t.header.columns[f]]
		}
	}
	return name
}

// identifier reads a cell whose every character matters.
func (t *table) identifier(f field) string {
	text := t.cell(f)
	if len(text) > 3 && text[0] == '=' && text[1] == '"' {
		return strings.Trim(text[1:], `"`) // How exporters keep a spreadsheet from rounding it.
	}
	if strings.Contains(text, "E+") && scientific.MatchString(text) {
		t.fail(t.doubt(t.line, t.complain(f, "has been rounded by a spreadsheet; use the file as it was downloaded")))
	}
	return text
}
