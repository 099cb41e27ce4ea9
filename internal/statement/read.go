// Package statement reads processors', banks' and networks' statements into lines of one shape.
package statement

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/semel/semel/internal/money"
)

// Error is a fault in the file or the options, as opposed to one in I/O or the caller's function.
type Error struct {
	// Line is 0 when the fault is in no one line.
	Line  int
	Cause string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Cause
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Cause)
}

func faultAt(line int, format string, args ...any) *Error {
	return &Error{Line: line, Cause: fmt.Sprintf(format, args...)}
}

var cardLike = regexp.MustCompile(`\d(?:[ -]?\d){12,}`)

// quote makes a file's text fit for a message: short, without control characters, and without a card number.
func quote(text string) string {
	text = cardLike.ReplaceAllStringFunc(text, func(digits string) string { return "…" + digits[len(digits)-4:] })
	return fmt.Sprintf("%.60q", text)
}

// Read passes each line of a statement to each, in the file's order, and returns the totals. An error from each
// ends the read and is returned as it is. After any error, the lines already passed must be thrown away.
//
// With a nil each only totals are wanted, so a date that cannot be read is a warning instead of an error.
//
// A file that is not an io.ReaderAt and io.Seeker is first copied to a temporary file.
func Read(ctx context.Context, file io.Reader, options Options, each func(Line) error) (Summary, error) {
	return ReadFor(ctx, nil, file, options, each)
}

// AccountCurrencies tells in which currencies the account that a statement is about is known to be kept.
type AccountCurrencies func(Format) ([]money.Currency, error)

// ReadFor is Read for an import, which must not guess a currency. It calls account at most once, if the file has only
// a sign that several currencies share.
func ReadFor(ctx context.Context, account AccountCurrencies, file io.Reader, options Options, each func(Line) error) (Summary, error) {
	settings, err := options.check()
	if err != nil {
		return Summary{}, err
	}
	content, release, err := randomAccess(file)
	if err != nil {
		return Summary{}, err
	}
	defer release()
	r := &reader{settings: settings, source: source{ctx: ctx, content: content}, tally: newTally(each), accountCurrencies: account}
	if err := r.read(); err != nil {
		return Summary{}, err
	}
	return r.summary(r.format), nil
}

// reader is the state of one Read.
type reader struct {
	settings
	source
	*tally
	accountCurrencies AccountCurrencies
	// head is the start of the text.
	head []byte
}

// A format that is not a table is known by a sign near the start of the file. The first that matches wins.
var documents = []struct {
	formats []Format
	sign    *regexp.Regexp
	read    func(*reader) error
}{
	{[]Format{Camt053}, regexp.MustCompile(`^\s*<`), readCamt},
	{[]Format{TossSettlements, TossTransactions}, regexp.MustCompile(`^\s*(\[\s*[{\]]|\{\s*")`), readToss},
	{[]Format{BAI2}, regexp.MustCompile(`(?m)^\s*01,[^,\n]*,[^,\n]*,\d{6},`), readBAI2},
	{[]Format{MT940}, regexp.MustCompile(`(?m)(^[\x00- ]*|\{4:):(20|25|60[FM]|61):`), readMT940},
	{[]Format{VisaVSS110}, regexp.MustCompile(`REPORT ID: +VSS-`), readVSS},
}

var unreadable = map[string]string{
	"%PDF":             "the file is a PDF; export the statement as data instead",
	"\x1f\x8b":         "the file is compressed with gzip; unpack it first",
	"\xd0\xcf\x11\xe0": "the file is an .xls or password-protected workbook; save it as .xlsx or CSV",
}

func (r *reader) read() error {
	magic, err := io.ReadAll(io.LimitReader(r.raw(), 4))
	if err != nil {
		return err
	}
	for prefix, cause := range unreadable {
		if bytes.HasPrefix(magic, []byte(prefix)) {
			return &Error{Cause: cause}
		}
	}
	if string(magic) == "PK\x03\x04" {
		return readWorkbook(r)
	}
	if r.head, err = io.ReadAll(io.LimitReader(r.text(), headBytes)); err != nil {
		return err
	}
	if len(bytes.TrimSpace(r.head)) == 0 {
		return &Error{Cause: "the file is empty"}
	}
	// A table comes first, since its cells may hold any other format's sign.
	found, miss := findCSV(r)
	if found != nil {
		return found.read()
	}
	for _, document := range documents {
		if slices.Contains(document.formats, r.format) || r.format == "" && document.sign.Match(r.head) {
			if len(r.columns) > 0 {
				break
			}
			if len(document.formats) == 1 {
				r.format = document.formats[0]
			}
			return document.read(r)
		}
	}
	return miss
}

// placed gives a line to a fault that has none. Other errors pass unchanged.
func placed(line int, err error) error {
	if fault, ok := errors.AsType[*Error](err); ok && fault.Line == 0 {
		return &Error{Line: line, Cause: fault.Cause}
	}
	return err
}
