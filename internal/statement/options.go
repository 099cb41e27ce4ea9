package statement

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"

	"github.com/semel/semel/internal/money"
)

// Options say what a file leaves unsaid. The zero value recognises everything from the content.
type Options struct {
	Format    string   `query:"format" doc:"The file's format. By default it is recognised from the content."`
	TimeZone  string   `query:"time_zone" doc:"IANA zone of times for which the file gives no offset, such as Europe/Amsterdam."`
	Currency  string   `query:"currency" doc:"Currency of amounts for which the file names none."`
	DateOrder string   `query:"date_order" doc:"How to read a date such as 01/02/2026: dmy, mdy or ymd."`
	Decimal   string   `query:"decimal" doc:"How to read an amount such as 1,234: the decimal mark is a point or a comma."`
	Encoding  string   `query:"encoding" doc:"Encoding of a file that is neither UTF-8 nor marked, such as windows-1252 or euc-kr."`
	Sheet     string   `query:"sheet" doc:"The workbook's sheet to read."`
	Columns   []string `query:"column,explode" doc:"FIELD=HEADER: take a field from the column with that header. Repeat for each field."`
	Level     string   `query:"level" doc:"Who wrote a file that is read by columns: processor (the default), bank or network."`
	Account   string   `query:"account" doc:"Account of lines for which the file names none."`
}

// settings are Options that have been checked. A zero field was not given.
type settings struct {
	format   Format
	zone     *time.Location
	currency money.Currency
	order    dateOrders
	mark     byte
	encoding encoding.Encoding
	sheet    string
	columns  map[field]string
	level    Level
	account  string
}

var formats = []Format{
	StripeItemized, StripeBalanceHistory, AdyenSettlement, SquareTransactions, TossSettlements, TossTransactions,
	Camt053, MT940, BAI2, VisaVSS110, Sandbox, Mapped,
}

func (o Options) check() (settings, error) {
	s := settings{
		format:  Format(strings.ToLower(o.Format)),
		order:   map[string]dateOrders{"dmy": dayFirst, "mdy": monthFirst, "ymd": yearFirst}[strings.ToLower(o.DateOrder)],
		mark:    map[string]byte{"point": '.', ".": '.', "comma": ',', ",": ','}[strings.ToLower(o.Decimal)],
		sheet:   o.Sheet,
		level:   Level(strings.ToLower(cmp.Or(o.Level, string(Processor)))),
		account: o.Account,
	}
	switch {
	case s.format != "" && !slices.Contains(formats, s.format):
		return s, faultAt(0, "the format %s is not one of %v", quote(o.Format), formats)
	case o.DateOrder != "" && s.order == 0:
		return s, faultAt(0, "the date order %s is not dmy, mdy or ymd", quote(o.DateOrder))
	case o.Decimal != "" && s.mark == 0:
		return s, faultAt(0, "the decimal mark %s is not point or comma", quote(o.Decimal))
	case s.level != Processor && s.level != Bank && s.level != Network:
		return s, faultAt(0, "the level %s is not processor, bank or network", quote(o.Level))
	}
	var err error
	if o.TimeZone != "" {
		if s.zone = loadZone(o.TimeZone); s.zone == nil {
			return s, faultAt(0, "the time zone %s is not an IANA name such as Europe/Amsterdam", quote(o.TimeZone))
		}
	}
	if o.Currency != "" {
		if s.currency, err = parseCurrency(o.Currency); err != nil {
			return s, err
		}
	}
	if o.Encoding != "" {
		if s.encoding, err = htmlindex.Get(o.Encoding); err != nil {
			return s, faultAt(0, "the encoding %s is not a name such as windows-1252", quote(o.Encoding))
		}
	}
	s.columns, err = parseColumns(o.Columns)
	return s, err
}

func parseColumns(pairs []string) (map[field]string, error) {
	columns := map[field]string{}
	for _, pair := range pairs {
		name, header, _ := strings.Cut(pair, "=")
		index := slices.Index(fieldNames[:], strings.ToLower(strings.TrimSpace(name)))
		if index < 0 || fold(header) == "" {
			return nil, faultAt(0, "the column %s is not FIELD=HEADER with one of these fields: %s",
				quote(pair), strings.Join(fieldNames[:], ", "))
		}
		if _, repeated := columns[field(index)]; repeated {
			return nil, faultAt(0, "the field %s is given two columns", fieldNames[index])
		}
		columns[field(index)] = header
	}
	return columns, nil
}
