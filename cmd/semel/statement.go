package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
)

func init() {
	register[statementCommand](groupBooks, "statement", "Read a processor's or bank's statement, without a database.")
}

type statementCommand struct {
	Read  statementRead  `cmd:"" help:"Print a statement's format, totals and warnings."`
	Lines statementLines `cmd:"" help:"Print a statement's lines as Semel reads them, one JSON object a line."`
}

// statementFlags is embedded by every command that reads statements. It converts to statement.Options.
// Its variables have their own prefix, so that one meant for another command cannot change how a file is read.
type statementFlags struct {
	Format    string   `help:"The file's format. By default it is recognised from the content." env:"SEMEL_STATEMENT_FORMAT"`
	TimeZone  string   `help:"IANA zone of times for which the file gives no offset, such as Europe/Amsterdam." placeholder:"ZONE" env:"SEMEL_STATEMENT_TIME_ZONE"`
	Currency  string   `help:"Currency of amounts for which the file names none." placeholder:"CODE" env:"SEMEL_STATEMENT_CURRENCY"`
	DateOrder string   `help:"How to read a date such as 01/02/2026." placeholder:"dmy|mdy|ymd" env:"SEMEL_STATEMENT_DATE_ORDER"`
	Decimal   string   `help:"The decimal mark, for an amount such as 1,234." placeholder:"point|comma" env:"SEMEL_STATEMENT_DECIMAL"`
	Encoding  string   `help:"Encoding of a file that is neither UTF-8 nor marked, such as windows-1252 or euc-kr." placeholder:"NAME" env:"SEMEL_STATEMENT_ENCODING"`
	Sheet     string   `help:"The workbook's sheet to read." placeholder:"NAME" env:"SEMEL_STATEMENT_SHEET"`
	Columns   []string `help:"Take a field from the column with that header, as in net=Amount. Repeat for each field." name:"column" sep:"none" placeholder:"FIELD=HEADER" env:"SEMEL_STATEMENT_COLUMN"`
	Level     string   `help:"Who wrote a file that is read by --column." placeholder:"processor|bank|network" env:"SEMEL_STATEMENT_LEVEL"`
	Account   string   `help:"Account of lines for which the file names none." placeholder:"NAME" env:"SEMEL_STATEMENT_ACCOUNT"`
}

type statementRead struct {
	File string `arg:"" help:"The statement, or - for standard input."`
	statementFlags
	outputFlags
}

func (c *statementRead) Run(ctx context.Context) error {
	summary, err := c.read(ctx, c.File, nil)
	if err != nil {
		return err
	}
	return show(c.outputFlags, summary, func(w io.Writer) {
		fmt.Fprintf(w, "Format: %s\n\nCURRENCY\tENTRIES\tCREDIT\tDEBIT\n", summary.Format)
		for _, total := range summary.Totals {
			fmt.Fprintf(w, "%s\t%d\t%s\t%s\n", total.Currency, total.Entries,
				money.Money{Amount: total.Credit, Currency: total.Currency}.Decimal(),
				money.Money{Amount: total.Debit, Currency: total.Currency}.Decimal())
		}
		printStatementWarnings(w, summary)
	})
}

type statementLines struct {
	File string `arg:"" help:"The statement, or - for standard input."`
	statementFlags
}

func (c *statementLines) Run(ctx context.Context) error {
	buffered := bufio.NewWriter(os.Stdout)
	out := jsontext.NewEncoder(buffered)
	summary, err := c.read(ctx, c.File, func(line statement.Line) error { return json.MarshalEncode(out, &line) })
	err = cmp.Or(err, buffered.Flush())
	printStatementWarnings(os.Stderr, summary)
	return err
}

func printStatementWarnings(w io.Writer, summary statement.Summary) {
	for _, warning := range summary.Warnings {
		fmt.Fprintln(w, "Warning:", warning)
	}
}

func (f statementFlags) read(ctx context.Context, path string, each func(statement.Line) error) (statement.Summary, error) {
	file, err := openStatement(path)
	if err != nil {
		return statement.Summary{}, exitError{status: 2, cause: err}
	}
	defer file.Close()
	summary, err := statement.Read(ctx, file, statement.Options(f), each)
	if err != nil {
		return statement.Summary{}, exitError{status: 2, cause: fmt.Errorf("%s: %w", path, err)}
	}
	return summary, nil
}

// openStatement opens a file, or standard input for "-". On a terminal, a progress bar follows statement.Read
// through it until it is closed.
func openStatement(path string) (io.ReadCloser, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	// A smaller file is read before a bar could be seen.
	const worthABar = 1 << 20
	info, err := file.Stat()
	if err != nil || info.Size() < worthABar || !term.IsTerminal(int(os.Stderr.Fd())) {
		return file, nil //nolint:nilerr // Reading reports what is wrong with the file.
	}
	return watchedFile{file, progressbar.NewOptions64(info.Size(),
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetDescription(filepath.Base(path)),
		progressbar.OptionShowBytes(true),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish(),
	)}, nil
}

// watchedFile moves a bar to wherever the file was last read.
type watchedFile struct {
	*os.File
	bar *progressbar.ProgressBar
}

func (f watchedFile) ReadAt(p []byte, offset int64) (int, error) {
	_ = f.bar.Set64(min(offset, f.bar.GetMax64()-1)) // A bar that cannot be drawn is no reason to stop.
	return f.File.ReadAt(p, offset)
}

func (f watchedFile) Close() error {
	_ = f.bar.Finish()
	return f.File.Close()
}
