package statement

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"

	"github.com/semel/semel/internal/money"
)

// withdrawn currencies can no longer be charged, but stand in old statements. Each had two decimals.
var withdrawn = []money.Currency{"ANG", "ATS", "BGN", "CYP", "DEM", "EEK", "FIM", "FRF", "HRK", "IEP", "LTL", "LVL", "MTL", "NLG", "SIT", "SKK"}

const (
	notACurrency = "is not an ISO 4217 currency code"
	notAnAmount  = "is not an amount"
)

func parseCurrency(code string) (money.Currency, error) {
	upper := strings.ToUpper(strings.TrimSpace(code))
	if _, err := money.ParseCurrency(upper); err != nil && !slices.Contains(withdrawn, money.Currency(upper)) {
		return "", faultAt(0, "%s %s", quote(code), notACurrency)
	}
	return money.Currency(upper), nil
}

// symbols gives the currency of each sign that may stand beside an amount. A sign that several share has none.
var symbols = map[string]money.Currency{
	"$": "", "¥": "", "KR": "", "KR.": "", "FR.": "", "R": "",
	"€": "EUR", "£": "GBP", "₩": "KRW", "원": "KRW", "円": "JPY", "₹": "INR", "ZŁ": "PLN", "KČ": "CZK", "FT": "HUF",
	"US$": "USD", "CA$": "CAD", "C$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD", "HK$": "HKD", "S$": "SGD",
	"MX$": "MXN", "R$": "BRL", "JP¥": "JPY", "CN¥": "CNY", "₺": "TRY", "₪": "ILS", "฿": "THB", "₱": "PHP", "₫": "VND",
}

// figure is a written amount taken apart.
type figure struct {
	// digits still holds the decimal mark and any grouping.
	digits   string
	negative bool
	// unit is the symbol or code beside the digits, in upper case.
	unit string
}

var dashes = strings.NewReplacer("−", "-", "–", "-", "’", "'", "\u00a0", " ", "\u202f", " ", "\u2009", " ")

func isDigit(c rune) bool { return c >= '0' && c <= '9' }

// splitFigure accepts what people and spreadsheets put around digits: -$1.00, ($1.00), 1,00- EUR, 1.00DB.
func splitFigure(text string) (figure, bool) {
	unsigned, negative := strings.CutPrefix(text, "-")
	if text != "-" && !strings.ContainsFunc(unsigned, func(c rune) bool { return !isDigit(c) && c != '.' && c != ',' }) {
		return figure{digits: unsigned, negative: negative}, strings.ContainsFunc(unsigned, isDigit)
	}
	text = strings.ToUpper(dashes.Replace(width.Fold.String(text)))
	start, end := strings.IndexFunc(text, isDigit), strings.LastIndexFunc(text, isDigit)+1
	if start < 0 {
		// An accountant's zero: a dash alone.
		unit, dash := strings.CutSuffix(strings.ReplaceAll(text, " ", ""), "-")
		_, known := symbols[unit]
		return figure{digits: "0", unit: unit}, dash && (known || unit == "")
	}
	if before := text[:start]; strings.HasSuffix(before, ".") || strings.HasSuffix(before, ",") {
		if _, abbreviation := symbols[strings.TrimLeft(before, "-( ")]; !abbreviation {
			start--
		}
	}
	f := figure{digits: text[start:end]}
	if strings.ContainsFunc(f.digits, unicode.IsLetter) {
		return f, false
	}
	before, after := strings.TrimPrefix(text[:start], "'"), strings.TrimSpace(strings.TrimLeft(text[end:], ".,"))
	signs := 0
	switch after {
	case "DB", "DR":
		f.negative, after, signs = true, "", 1
	case "CR":
		after, signs = "", 1
	}
	if strings.Contains(before, "(") && strings.Contains(after, ")") {
		before, after = strings.Replace(before, "(", "-", 1), strings.Replace(after, ")", "", 1)
	}
	f.unit = strings.Map(func(c rune) rune {
		if c == '-' || c == '+' {
			f.negative = c == '-'
			signs++
		} else if !unicode.IsSpace(c) {
			return c
		}
		return -1
	}, before+after)
	_, known := symbols[f.unit]
	return f, signs <= 1 && (f.unit == "" || known || f.currency() != "")
}

// currency is the one that the figure's unit names, if any.
func (f figure) currency() money.Currency {
	if currency, known := symbols[f.unit]; known || f.unit == "" {
		return currency
	}
	currency, _ := money.ParseCurrency(f.unit)
	return currency
}

// mark tells the decimal mark from the digits alone. It is 0 if they hold no point or comma, or if they are open:
// in 1,234 the comma may be either kind.
func (f figure) mark() (mark byte, open bool) {
	last := strings.LastIndexAny(f.digits, ".,")
	if last < 0 {
		return 0, false
	}
	mark, whole := f.digits[last], f.digits[:last]
	switch {
	case strings.IndexByte(whole, mark) >= 0:
		return otherMark(mark), false
	case len(f.digits)-last-1 != 3 || len(whole) == 0 || len(whole) > 3 || whole[0] == '0':
		return mark, false
	}
	return 0, true
}

func otherMark(mark byte) byte { return '.' + ',' - mark }

// minor gives the figure in minor units, without passing through a float.
func (f figure) minor(mark byte, currency money.Currency) (int64, string) {
	if named := f.currency(); named != "" && named != currency {
		return 0, "is not in " + string(currency)
	}
	whole, fraction := f.digits, ""
	if at := strings.IndexByte(whole, mark); at >= 0 {
		whole, fraction = whole[:at], strings.TrimRight(whole[at+1:], "0")
	}
	if strings.ContainsFunc(fraction, func(c rune) bool { return !isDigit(c) }) {
		return 0, notAnAmount
	}
	var amount int64
	// group counts the digits since a separator. All groups but the first have three, or two in India's middle ones.
	group, grouped := 0, false
	for _, c := range whole {
		switch {
		case isDigit(c):
			amount = min(amount*10+int64(c-'0'), money.MaxAmount+1)
			group++
		case strings.ContainsRune(".,' ", c) && group > 0 && group <= 3 && (!grouped || group >= 2):
			group, grouped = 0, true
		default:
			return 0, notAnAmount
		}
	}
	if grouped && group != 3 {
		return 0, notAnAmount
	}
	decimals := currency.Decimals()
	if len(fraction) > decimals {
		return 0, "has more decimals than " + string(currency)
	}
	for i := range decimals {
		amount = min(amount*10, money.MaxAmount+1)
		if i < len(fraction) {
			amount += int64(fraction[i] - '0')
		}
	}
	if amount > money.MaxAmount {
		return 0, "is too large"
	}
	if f.negative {
		return -amount, ""
	}
	return amount, ""
}

var exponentForm = regexp.MustCompile(`^(-?)(\d)[.,](\d+)[Ee]([-+])(\d\d?)$`)

// readExponent accepts 1.2050E+02, but not 1.2E+02: a spreadsheet may have rounded away the digits that it hides.
func readExponent(text string, currency money.Currency) (amount int64, complaint string) {
	parts := exponentForm.FindStringSubmatch(text)
	if parts == nil {
		return 0, notAnAmount
	}
	digits, point := parts[2]+parts[3], 1+number(parts[5])
	if parts[4] == "-" {
		digits, point = strings.Repeat("0", number(parts[5]))+digits, 1
	}
	if len(digits)-point < currency.Decimals() {
		return 0, "may have been rounded by a spreadsheet; use the file as it was downloaded"
	}
	return figure{digits: digits[:point] + "." + digits[point:], negative: parts[1] == "-"}.minor('.', currency)
}

// parseAmount reads major units in a format whose decimal mark is fixed.
func parseAmount(text string, mark byte, currency money.Currency) (int64, error) {
	amount, fault := int64(0), notAnAmount
	if f, ok := splitFigure(text); ok {
		amount, fault = f.minor(mark, currency)
	}
	if fault != "" {
		return 0, faultAt(0, "%s %s", quote(text), fault)
	}
	return amount, nil
}
