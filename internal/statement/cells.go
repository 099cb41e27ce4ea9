package statement

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
)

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
			if !ok && !exponentForm.MatchString(text) {
				t.fail(t.complain(f, notAnAmount))
			} else if ok && written.unit != "" {
				if currency := cmp.Or(written.currency(), t.currency); currency != "" {
					return currency
				}
				if t.symbolCurrency == nil {
					continue
				}
				if currency := t.symbolCurrency(written.unit); currency != "" {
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
	currency, err := parseCurrency(t.cell(f))
	if err != nil {
		t.fail(t.complain(f, notACurrency))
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
		amount, complaint := readExponent(text, currency)
		if complaint != "" {
			t.fail(t.complain(f, complaint))
		}
		return amount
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

func (t *table) readTimes(e *entry) {
	if text := t.cell(fieldPayoutDate); text != "" {
		if text != t.lastPayoutText {
			t.lastPayoutText = text
			t.lastPayoutDate, _ = t.date(fieldPayoutDate)
		}
		e.PayoutDate = t.lastPayoutDate
	}
	if !t.has(fieldDate) {
		return
	}
	// This may be a total or a note, so not even the totals can count it.
	if !strings.ContainsFunc(t.cell(fieldDate), isDigit) {
		t.fail(t.complain(fieldDate, "is not a date"))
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
