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
	symbolCurrency map[string]money.Currency
	lastCode       string
	lastCurrency   money.Currency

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

var totalLabel = regexp.MustCompile(`(?i)^((grand |sub-? ?)?totals?|sum|summe|gesamt|totaal|totale|합계|合計)(:|$| )`)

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

// rowCurrency takes the row's own word, then a sign beside its amount, then the option.
func (t *table) rowCurrency() money.Currency {
	if code := t.cell(fieldCurrency); code != "" {
		if code != t.lastCode {
			t.lastCode, t.lastCurrency = code, t.currencyIn(fieldCurrency)
		}
		return t.lastCurrency
	}
	for f := fieldGross; f <= fieldDebit; f++ {
		if text := t.cell(f); text != "" {
			written, ok := splitFigure(text)
			if !ok {
				t.fail(t.complain(f, "is not an amount"))
			} else if written.unit != "" {
				if currency := cmp.Or(written.currency(), t.currency, t.symbolCurrency[written.unit]); currency != "" {
					return currency
				}
			}
		}
	}
	if t.currency == "" {
		t.fail(faultAt(0, "the row names no currency; set --currency"))
	}
	return t.currency
}

func (t *table) currencyIn(f field) money.Currency {
	currency, err := money.ParseCurrency(t.cell(f))
	if err != nil {
		t.fail(t.complain(f, "is not an ISO 4217 currency code"))
	}
	return currency
}

// amount reads a cell in major units. An empty one is 0.
func (t *table) amount(f field, currency money.Currency) int64 {
	text := t.cell(f)
	if text == "" || t.fault != nil {
		return 0
	}
	written, ok := splitFigure(text)
	if !ok {
		t.fail(t.complain(f, "is not an amount"))
		return 0
	}
	mark, open := written.mark()
	if t.mark != 0 {
		mark = t.mark
	} else if open {
		marks := t.survey().marks
		switch {
		case len(marks) == 1:
			mark = marks[0]
		case len(marks) == 0 && currency.Decimals() == 0:
			// Nobody writes three decimals of a won.
		default:
			t.fail(t.complain(f, "could be read two ways; set --decimal to point or comma"))
		}
	}
	amount, complaint := written.minor(mark, currency)
	if complaint != "" {
		t.fail(t.complain(f, complaint))
	}
	return amount
}

// difference reads a pair of credit and debit columns. Some banks print a debit with a minus and some without, so
// the column alone decides.
func (t *table) difference(credit, debit field, currency money.Currency) int64 {
	out := t.amount(debit, currency)
	return t.amount(credit, currency) - max(out, -out)
}

// readAmounts reads gross, fee and net, and works out one that the table lacks. feeSign is -1 where a cost is negative.
func (t *table) readAmounts(e *entry, feeSign int64) {
	e.Gross, e.Fee, e.Net = t.amount(fieldGross, e.Currency), feeSign*t.amount(fieldFee, e.Currency), t.amount(fieldNet, e.Currency)
	hasGross, main := t.cell(fieldGross) != "", fieldNet
	switch {
	case t.has(fieldNet):
	case t.has(fieldCredit) && t.has(fieldDebit):
		e.Net = t.difference(fieldCredit, fieldDebit, e.Currency)
		if main = fieldCredit; t.cell(fieldDebit) != "" {
			main = fieldDebit
		}
	default:
		e.Net, main = e.Gross-e.Fee, fieldGross
	}
	if t.cell(main) == "" {
		t.fail(faultAt(0, "the amount in column %s is missing", quote(t.names[t.header.columns[main]])))
	}
	if !hasGross {
		e.Gross = e.Net + e.Fee
	} else if !t.has(fieldFee) {
		e.Fee = e.Gross - e.Net
	}
	e.count(e.Net)
	if code := t.cell(fieldOriginalCurrency); code != "" && t.cell(fieldOriginal) != "" && !strings.EqualFold(code, string(e.Currency)) {
		currency := t.currencyIn(fieldOriginalCurrency)
		e.setOriginal(t.amount(fieldOriginal, currency), currency)
	}
}

// setOriginal gives the amount the sign of Gross.
func (e *entry) setOriginal(amount int64, currency money.Currency) {
	if e.Gross != 0 && amount < 0 != (e.Gross < 0) {
		amount = -amount
	}
	e.Original = money.Money{Amount: amount, Currency: currency}
}

func (t *table) readTimes(e *entry) {
	if t.cell(fieldPayoutDate) != "" {
		e.PayoutDate, _ = t.date(fieldPayoutDate)
	}
	if !t.has(fieldDate) {
		return
	}
	day, at := t.date(fieldDate)
	if day.IsZero() {
		return
	}
	if text := t.cell(fieldTime); text != "" && at.clock == 0 {
		var ok bool
		if at.clock, at.zone, ok = parseTimeOfDay(text); !ok {
			t.fail(t.doubt(t.line, t.complain(fieldTime, "is not a time of day")))
		}
		at.hasClock = true
	}
	zone := t.cell(fieldZone)
	if strings.HasSuffix(t.folded[t.header.columns[fieldDate]], "utc") {
		zone = "UTC"
	}
	t.setTime(e, day, at, zone)
}

// date reads a cell as a day, which is zero after a fault, and the rest of its stamp.
func (t *table) date(f field) (time.Time, stamp) {
	at, ok := parseStamp(t.cell(f), t.serialEpoch)
	allowed := cmp.Or(t.order, anyOrder)
	day, certain := at.day(allowed)
	if ok && !certain && t.order == 0 {
		day, certain = at.day(t.survey().orders)
	}
	if ok && certain || t.doubted {
		return day, at
	}
	complaint := "could be read more than one way; set --date-order to dmy, mdy or ymd"
	if !ok {
		complaint = "is not a date"
	} else if at.orders&allowed == 0 {
		complaint = "is not a date in the order given by --date-order"
	}
	t.fail(t.doubt(t.line, t.complain(f, complaint)))
	return time.Time{}, at
}

// survey is what all the rows of a table say about how it writes numbers and dates.
type survey struct {
	// marks are the decimal marks that some amount certainly uses.
	marks []byte
	// orders are those in which every date exists.
	orders dateOrders
}

func (t *table) survey() *survey {
	if t.surveyed != nil {
		return t.surveyed
	}
	s := &survey{orders: anyOrder}
	t.fail(t.rows(func(_ int, cells []string) error {
		for _, f := range []field{fieldDate, fieldPayoutDate} {
			if at, ok := parseStamp(cellAt(cells, t.header.columns[f]), t.serialEpoch); ok {
				s.orders &= at.orders
			}
		}
		for _, column := range t.header.columns[fieldOriginal:] {
			if written, ok := splitFigure(cellAt(cells, column)); ok {
				if mark, _ := written.mark(); mark != 0 && !slices.Contains(s.marks, mark) {
					s.marks = append(s.marks, mark)
				}
			}
		}
		return nil
	}))
	t.surveyed = s
	return s
}
