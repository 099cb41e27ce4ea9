package statement

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
)

var (
	bai2Start = regexp.MustCompile(`^(0[123]|16|49|88|9[89]),`)
	// Text may hold a slash, so one ends a record only where the whole start of another follows.
	bai2Next = regexp.MustCompile(`/(?:\s+(?:0[123]|16|49|88|9[89]),|\s*(?:16,\d{3},|88,|(?:49|9[89]),[-+]?\d+,\d|0[23],\w*,\w*,\d))`)
)

// bai2Record is a record with its continuations, from which fields are taken in order.
type bai2Record struct {
	code  string
	line  int
	parts []string
	// count is how many physical records it has, and size their bytes.
	count, size int
}

func (b *bai2Record) field() string {
	if len(b.parts) == 0 {
		return ""
	}
	field, rest, more := strings.Cut(b.parts[0], ",")
	if b.parts[0] = rest; !more {
		b.parts = b.parts[1:]
	}
	return strings.TrimSpace(field)
}

func (b *bai2Record) skip(fields int) {
	for ; fields > 0 && len(b.parts) > 0; fields-- {
		b.field()
	}
}

// amount reads minor units. An empty field is 0.
func (b *bai2Record) amount() (amount int64, given bool, err error) {
	text := b.field()
	if text == "" {
		return 0, false, nil
	}
	if amount, err = strconv.ParseInt(text, 10, 64); err != nil || max(amount, -amount) > money.MaxAmount || amount < -money.MaxAmount {
		return 0, false, faultAt(b.line, "%s is not an amount in minor units", quote(text))
	}
	return amount, true, nil
}

// skipFunds passes the funds type, and the fields that it brings.
func (b *bai2Record) skipFunds() {
	switch strings.ToUpper(b.field()) {
	case "V":
		b.skip(2)
	case "S":
		b.skip(3)
	case "D":
		b.skip(2 * number(b.field()))
	}
}

// bai2Control is what a trailer must repeat: the sum of all amounts whatever their direction, and the record count.
type bai2Control struct {
	open    bool
	total   int64
	records int
}

const (
	bai2File = iota
	bai2Group
	bai2Account
)

var bai2Levels = [...]string{"file", "group", "account"}

type bai2 struct {
	*reader
	record   bai2Record
	controls [len(bai2Levels)]bai2Control

	asOf          time.Time
	groupCurrency string
	// void is set in a group that deletes an earlier one or is a test.
	void    bool
	bank    bankAccount
	closing *money.Money
}

func readBAI2(r *reader) error {
	b := &bai2{reader: r}
	if err := r.eachLine(b.line); err != nil {
		return err
	}
	if b.record.code == "" {
		return faultAt(0, "the file has no BAI2 record")
	}
	if err := b.endRecord(); err != nil {
		return err
	}
	b.checkClosed(0, bai2File)
	return nil
}

func (b *bai2) line(number int, line string) error {
	for line = strings.TrimSpace(line); line != ""; line = strings.TrimSpace(line) {
		physical := line
		if next := bai2Next.FindStringIndex(line); next != nil {
			physical = line[:next[0]+1]
		}
		line = line[len(physical):]
		body, terminated := strings.CutSuffix(physical, "/")
		if !terminated {
			body = strings.TrimSuffix(body, ",")
		}
		record := &b.record
		switch {
		case !bai2Start.MatchString(physical) && record.code == "16":
			// Text that ran onto the next line without an 88.
			record.parts = append(record.parts, body)
		case !bai2Start.MatchString(physical):
			if record.code != "" && record.code != "99" {
				return faultAt(number, "%s is not a BAI2 record", quote(physical))
			}
		case physical[:2] == "88":
			record.parts = append(record.parts, body[min(3, len(body)):])
			record.count++
		default:
			if err := b.endRecord(); err != nil {
				return err
			}
			*record = bai2Record{code: physical[:2], line: number, parts: []string{body[min(3, len(body)):]}, count: 1}
		}
		if record.size += len(physical); record.size > maxRecordBytes {
			return faultAt(number, "a record is longer than %d MiB", maxRecordBytes>>20)
		}
	}
	return nil
}

func (b *bai2) endRecord() error {
	record := &b.record
	if level, opens := map[string]int{"01": bai2File, "02": bai2Group, "03": bai2Account}[record.code]; opens {
		b.checkClosed(record.line, level)
		b.controls[level] = bai2Control{open: true}
	}
	for i := range b.controls {
		b.controls[i].records += record.count
	}
	switch record.code {
	case "02":
		return b.group()
	case "03":
		return placed(record.line, b.accountHeader())
	case "16":
		return b.detail()
	case "49":
		if b.closing != nil {
			b.checkClosing(&b.bank, record.line, *b.closing)
		}
		b.trailer(bai2Account)
	case "98":
		b.trailer(bai2Group)
	case "99":
		b.trailer(bai2File)
	}
	return nil
}

// checkClosed ends a level and those inside it.
func (b *bai2) checkClosed(line, level int) {
	for inner := bai2Account; inner >= level; inner-- {
		if b.controls[inner].open {
			b.warn(line, "the %s has no trailer; the file may be cut short", bai2Levels[inner])
			b.controls[inner].open = false
		}
	}
}

func (b *bai2) sum(amount int64) {
	for i := range b.controls {
		b.controls[i].total += amount
	}
}

func (b *bai2) group() error {
	record := &b.record
	record.skip(2)
	status := record.field()
	if b.void = status == "2" || status == "4"; b.void {
		b.warn(record.line, "the group is a deletion or a test, so its entries move no money")
	}
	var err error
	b.asOf, err = compactDay(record.field())
	record.skip(1)
	b.groupCurrency = record.field()
	return b.doubt(record.line, err)
}

func (b *bai2) accountHeader() error {
	record := &b.record
	b.bank, b.closing = bankAccount{name: record.field()}, nil
	currency, err := parseCurrency(cmp.Or(record.field(), b.groupCurrency, string(b.currency), "USD"))
	if err != nil {
		return err
	}
	b.bank.currency = currency
	for len(record.parts) > 0 {
		if record.parts[0] == "" {
			// Some banks end a line with one comma too many.
			record.parts = record.parts[1:]
			continue
		}
		code := record.field()
		amount, given, err := record.amount()
		if err != nil {
			return err
		}
		b.sum(amount)
		record.skip(1)
		record.skipFunds()
		if balance := (money.Money{Amount: amount, Currency: currency}); given && code == "010" {
			b.bank.open(balance)
		} else if given && code == "015" {
			b.closing = &balance
		}
	}
	return nil
}

func (b *bai2) detail() error {
	record := &b.record
	if !b.controls[bai2Account].open {
		return faultAt(record.line, "the entry is outside any account")
	}
	e := &entry{Line: Line{Number: record.line, Kind: Other, Type: tidy(record.field()), Currency: b.bank.currency}}
	amount, _, err := record.amount()
	if err != nil {
		return err
	}
	b.sum(amount)
	// The codes from 920 on are each bank's own, in a range for each direction.
	switch code := number(e.Type); {
	case code >= 100 && code <= 399 || code >= 920 && code <= 959:
		e.move(amount)
	case code >= 400 && code <= 699 || code >= 960 && code <= 999:
		e.move(-amount)
		if code == 661 || code == 698 {
			e.Kind = Fee
		}
	case code < 0 || code > 999:
		return faultAt(record.line, "%s is not a type code", quote(e.Type))
	default:
		if e.Kind = NoMoney; amount != 0 {
			b.warn(record.line, "the type code %s is neither a credit nor a debit, so %s is in no total", e.Type, e.money(amount))
		}
	}
	if b.void {
		e.Kind, e.content = NoMoney, []string{string(NoMoney)}
	}
	record.skipFunds()
	bankReference := record.field()
	e.refer(record.field())
	e.Text = strings.Join(record.parts, " ")
	b.setTime(e, b.asOf, stamp{}, "")
	return b.book(&b.bank, e, bankReference)
}

func (b *bai2) trailer(level int) {
	record, control := &b.record, &b.controls[level]
	b.checkClosed(record.line, level+1)
	control.open = false
	if text := record.field(); text != "" {
		if total, err := strconv.ParseInt(text, 10, 64); err != nil || total != control.total {
			b.warn(record.line, "the %s's control total is %s, but its amounts add up to %d", bai2Levels[level], quote(text), control.total)
		}
	}
	if level != bai2Account {
		record.skip(1)
	}
	if count := number(record.field()); count >= 0 && count != control.records {
		b.warn(record.line, "the %s's trailer counts %d records, but it has %d", bai2Levels[level], count, control.records)
	}
}
