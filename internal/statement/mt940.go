package statement

import (
	"cmp"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/semel/semel/internal/money"
)

var (
	mt940Tag = regexp.MustCompile(`^:(20|21|25P?|28C?|6[02][FM]?|61|64|65|86|13D?|34F|90[CD]|NS):`)
	// The rest of a time such as 12:20:33, which :86: wrapped after the hour.
	mt940WrappedTime = regexp.MustCompile(`^:\d\d:\d\d(\D|$)`)
	mt940End         = regexp.MustCompile(`^(-(XXX)?\s*$|-?\}|\{[15]:)`)
	mt940Balance     = regexp.MustCompile(`^([CD]) ?\d{6} ?([A-Za-z]{3})? *(-?\d[\d,.]*)$`)
	// Value date, entry date, mark, funds letter, amount, type, and the references.
	mt940Entry = regexp.MustCompile(`^(\d{6})(\d{4}| {4})? ?(R?[CD])([A-Z])? *(\d+[,.]?\d*)([A-Z][^/]{0,3})?(.*)$`)
	// German banks cut :86: into numbered subfields, of which 20 to 29 and 60 to 63 are one text.
	mt940Subfields = regexp.MustCompile(`^\d{3}\?\d\d`)
	mt940Subfield  = regexp.MustCompile(`\?\d\d`)
	mt940EndToEnd  = regexp.MustCompile(`/EREF/([^/]+)|EREF[+:] ?(.+?)(?:[A-Z]{4}\+|\n|$)`)
)

type mt940 struct {
	*reader
	bank bankAccount
	// The field being gathered, from its first line on.
	tag   string
	start int
	lines []string
	size  int
	// pending waits for the :86: that may follow its :61:.
	pending       *entry
	bankReference string
	// continued says that the last balance was a page's, so the next page carries on the same statement.
	continued bool
	// substantial says that the file had a balance or an entry.
	substantial bool
}

func readMT940(r *reader) error {
	m := &mt940{reader: r}
	if err := r.eachLine(m.line); err != nil {
		return err
	}
	if err := cmp.Or(m.endField(), m.endEntry()); err != nil {
		return err
	}
	if !m.substantial {
		return faultAt(0, "the file has no MT940 balance or entry")
	}
	m.checkClosed(0)
	return nil
}

func (m *mt940) line(number int, line string) error {
	if _, body, found := strings.Cut(line, "{4:"); found {
		line = body
	}
	bare := strings.TrimLeftFunc(line, func(c rune) bool { return c <= ' ' || c == '\uFEFF' })
	tag := mt940Tag.FindStringSubmatch(bare)
	if tag != nil && m.tag == "86" && m.bank.opened && tag[1] < "60" && mt940WrappedTime.MatchString(bare) {
		tag = nil
	}
	if tag == nil && !mt940End.MatchString(bare) {
		if m.tag != "" && bare != "" {
			if m.size += len(line); m.size > maxRecordBytes {
				return faultAt(m.start, "the field is longer than %d MiB", maxRecordBytes>>20)
			}
			m.lines = append(m.lines, line)
		}
		return nil
	}
	if err := m.endField(); err != nil || tag == nil {
		return err
	}
	m.tag, m.start, m.size, m.lines = tag[1], number, 0, append(m.lines[:0], bare[len(tag[0]):])
	return nil
}

func (m *mt940) endField() error {
	tag := m.tag
	m.tag = ""
	switch {
	case tag == "":
		return nil
	case tag == "86" || tag == "NS":
		m.describe(unwrap(m.lines))
		return nil
	}
	if err := m.endEntry(); err != nil {
		return err
	}
	switch tag[:2] {
	case "25":
		if name := tidy(m.lines[0]); name != m.bank.name {
			m.checkClosed(m.start)
			m.bank, m.continued = bankAccount{name: name}, false
		}
	case "34":
		if !m.bank.opened {
			return faultAt(m.start, "the file is an MT942 interim report, whose entries come again in the day's MT940")
		}
	case "60", "62":
		return placed(m.start, m.balance(tag))
	case "61":
		return placed(m.start, m.startEntry())
	}
	return nil
}

func (m *mt940) checkClosed(line int) {
	if m.bank.opened {
		m.warn(line, "a statement has no closing balance; the file may be cut short")
	}
}

func (m *mt940) balance(tag string) error {
	text := strings.TrimRight(tidy(m.lines[0]), "-} ")
	parts := mt940Balance.FindStringSubmatch(text)
	if parts == nil {
		return faultAt(0, "%s is not a balance", quote(text))
	}
	currency, err := m.currencyOr(parts[2])
	if err != nil {
		return err
	}
	amount, err := mt940Amount(parts[3], parts[1], currency)
	if err != nil {
		return err
	}
	m.substantial = true
	switch balance := (money.Money{Amount: amount, Currency: currency}); {
	case tag[1] == '2':
		m.checkClosing(&m.bank, m.start, balance)
		m.continued = tag == "62M"
	case m.continued && balance == money.Money{Amount: m.bank.balance, Currency: m.bank.currency}:
		m.bank.opened, m.continued = true, false
	default:
		m.checkClosed(m.start)
		m.bank.open(balance)
	}
	return nil
}

// currencyOr falls back on the account's currency, which some banks put at the end of its name, and then the option.
func (m *mt940) currencyOr(code string) (money.Currency, error) {
	if code != "" {
		return parseCurrency(code)
	}
	if m.bank.currency != "" {
		return m.bank.currency, nil
	}
	suffix, _ := money.ParseCurrency(m.bank.name[max(0, len(m.bank.name)-3):])
	if currency := cmp.Or(suffix, m.currency); currency != "" {
		return currency, nil
	}
	return "", faultAt(0, "no opening balance names the currency; set --currency")
}

func mt940Amount(text, mark string, currency money.Currency) (int64, error) {
	amount, err := parseAmount(strings.Replace(text, ".", ",", 1), ',', currency)
	// RC reverses a credit.
	if mark == "D" || mark == "RC" {
		amount = -amount
	}
	return amount, err
}

func (m *mt940) startEntry() error {
	lines := m.lines
	parts := mt940Entry.FindStringSubmatch(strings.TrimSpace(lines[0]))
	if (parts == nil || parts[6]+parts[7] == "") && len(lines) > 1 {
		// A few banks wrap the line itself.
		lines = lines[1:]
		parts = mt940Entry.FindStringSubmatch(strings.TrimSpace(m.lines[0]) + strings.TrimSpace(lines[0]))
	}
	if parts == nil || parts[6] == "" && !strings.HasPrefix(parts[7], "//") {
		return faultAt(0, "%s is not an entry: a date, C or D, an amount and a type", quote(m.lines[0]))
	}
	e := &entry{Line: Line{Number: m.start, Kind: Other, Type: tidy(parts[6]), Text: strings.Join(lines[1:], " ")}}
	var err error
	if e.Currency, err = m.currencyOr(""); err != nil {
		return err
	}
	amount, err := mt940Amount(parts[5], parts[3], e.Currency)
	if err != nil {
		return err
	}
	e.move(amount)
	if strings.HasSuffix(e.Type, "CHG") || strings.HasSuffix(e.Type, "COM") {
		e.Kind = Fee
	}
	ours, theirs, _ := strings.Cut(parts[7], "//")
	e.refer(ours)
	m.pending, m.bankReference, m.substantial = e, theirs, true
	day, err := mt940Day(parts[1], strings.TrimSpace(parts[2]))
	m.setTime(e, day, stamp{}, "")
	return m.doubt(m.start, err)
}

// mt940Day gives the entry date the year that puts it nearest to the value date.
func mt940Day(valueDate, entryDate string) (time.Time, error) {
	value, err := compactDay(valueDate)
	if err != nil || entryDate == "" || entryDate == "0000" {
		return value, err
	}
	year := value
	if months := number(entryDate[:2]) - int(value.Month()); months > 6 {
		year = value.AddDate(-1, 0, 0)
	} else if months < -6 {
		year = value.AddDate(1, 0, 0)
	}
	return compactDay(year.Format("06") + entryDate)
}

// unwrap joins the lines of an :86:. Banks break it in the middle of a word when a line is full, so only a line that
// is shorter than the widest ended at a word.
func unwrap(lines []string) string {
	// The narrowest that banks wrap at. The first line may be shorter by its tag.
	widest := 27
	for _, line := range lines {
		widest = max(widest, utf8.RuneCountInString(line))
	}
	var text strings.Builder
	numbered := mt940Subfields.MatchString(lines[0])
	for i, line := range lines {
		text.WriteString(line)
		width := utf8.RuneCountInString(line)
		if !numbered && width < widest && (i > 0 || width+len(":86:") < widest) {
			text.WriteByte(' ')
		}
	}
	return text.String()
}

// describe adds an :86: to its entry. One that follows a balance describes the statement, and is dropped.
func (m *mt940) describe(text string) {
	if m.pending == nil || len(m.pending.Text) > maxTextBytes {
		return
	}
	if mt940Subfields.MatchString(text) {
		text = mt940Subfield.ReplaceAllStringFunc(text, func(code string) string {
			if code > "?20" && code <= "?29" || code >= "?60" && code <= "?63" || code == "?33" {
				return ""
			}
			return "\n"
		})
	}
	// Starting at the word spares the expression most of the text.
	if word := strings.Index(text, "EREF"); word >= 0 {
		if found := mt940EndToEnd.FindStringSubmatch(text[max(0, word-1):]); found != nil {
			m.pending.refer(found[1] + found[2])
		}
	}
	m.pending.Text += " " + text
}

func (m *mt940) endEntry() error {
	e := m.pending
	if m.pending = nil; e == nil {
		return nil
	}
	return m.book(&m.bank, e, m.bankReference)
}
