package books

import (
	"bufio"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/store"
)

const exportPage = 5000

// Cell keeps users' text from being run as a formula when a spreadsheet opens the file.
func Cell(text string) string {
	if start := strings.TrimLeft(text, " \n"); start != "" && strings.ContainsAny(start[:1], "=+-@\t\r") {
		return "'" + text
	}
	return text
}

// Period is the booking times from From and before To. A zero time leaves that end open.
type Period struct{ From, To time.Time }

// eachRow reads a journal page by page, so that an export holds no snapshot and little memory.
func eachRow[Row any](after store.Cursor, read func(store.Cursor) ([]Row, error), position func(*Row) string, each func(*Row) error) error {
	for {
		rows, err := read(after)
		for i := 0; err == nil && i < len(rows); i++ {
			err = each(&rows[i])
		}
		if err != nil || len(rows) < exportPage {
			return err
		}
		if after, err = store.ParseCursor(position(&rows[exportPage-1])); err != nil {
			return err
		}
	}
}

func (b *Books) eachEntry(ctx context.Context, merchant *store.Merchant, period Period, each func(*LedgerEntry) error) error {
	return eachRow(store.Cursor{}, func(after store.Cursor) ([]LedgerEntry, error) {
		return b.Entries(ctx, merchant, EntryFilter{After: after, From: period.From, To: period.To, Limit: exportPage})
	}, func(e *LedgerEntry) string { return e.Position }, each)
}

// ExportCSV writes one row for each entry, with amounts in major units.
func (b *Books) ExportCSV(ctx context.Context, w io.Writer, merchant *store.Merchant, period Period, zone *time.Location) error {
	out := csv.NewWriter(w)
	_ = out.Write([]string{"number", "booked_at", "effective_at", "kind", "debit", "credit", "amount", "currency", "subject", "order_id", "processor"})
	err := b.eachEntry(ctx, merchant, period, func(e *LedgerEntry) error {
		return out.Write([]string{
			strconv.FormatInt(e.Number, 10), e.BookedAt.In(zone).Format(time.RFC3339Nano), e.EffectiveAt.In(zone).Format(time.RFC3339Nano),
			string(e.Kind), e.Lines[0].Account, e.Lines[1].Account, money.Money{Amount: e.Amount, Currency: e.Currency}.Decimal(),
			string(e.Currency), e.Subject, Cell(e.OrderID), e.Processor,
		})
	})
	if out.Flush(); err != nil {
		return err
	}
	return out.Error()
}

// ExportHledger writes a journal that opens with the balances before the period, and ends by asserting the
// balances after it, so that hledger checks the checkpoints against the entries. Days are cut in zone.
func (b *Books) ExportHledger(ctx context.Context, w io.Writer, merchant *store.Merchant, period Period, zone *time.Location) error {
	var last *LedgerEntry
	j := &journal{Writer: bufio.NewWriter(w), zone: zone, declared: map[money.Currency]bool{}}
	fmt.Fprintf(j, "; The ledger of %s. Dates are in %s.\ndecimal-mark .\n\n", merchant.ID, zone)
	for _, account := range slices.Sorted(ledger.Chart) {
		fmt.Fprintf(j, "account %s\n", account.Name())
	}
	if !period.From.IsZero() {
		opening, err := b.Balances(ctx, merchant.Number, BalanceFilter{At: period.From.Add(-time.Microsecond)})
		if err != nil {
			return err
		}
		j.balances(period.From, "opening balances", "", opening)
	}
	err := b.eachEntry(ctx, merchant, period, func(e *LedgerEntry) error {
		last = e
		return j.entry(e)
	})
	if err != nil {
		return err
	}
	if last != nil {
		// Entries of one commit share their booking time, so this is exactly what was written above.
		closing, err := b.Balances(ctx, merchant.Number, BalanceFilter{At: last.BookedAt})
		if err != nil {
			return err
		}
		j.balances(last.BookedAt, "closing balances", "0 = ", closing)
	}
	return j.Flush()
}

// journal writes hledger's format. Its bufio.Writer keeps the first error for Flush.
type journal struct {
	*bufio.Writer
	zone     *time.Location
	declared map[money.Currency]bool
}

func (j *journal) declare(currency money.Currency) {
	if !j.declared[currency] {
		j.declared[currency] = true
		fmt.Fprintf(j, "\ncommodity 1000.%s %s\n", strings.Repeat("0", currency.Decimals()), currency)
	}
}

func (j *journal) day(at time.Time) string { return at.In(j.zone).Format(time.DateOnly) }

func (j *journal) entry(e *LedgerEntry) error {
	j.declare(e.Currency)
	fmt.Fprintf(j, "\n%s=%s (%d) %s %s", j.day(e.BookedAt), j.day(e.EffectiveAt), e.Number, e.Kind, e.Subject)
	if e.OrderID != "" {
		// Escaped, because a comma, colon or line break would start another tag or a posting.
		fmt.Fprintf(j, "  ; order:%s", url.QueryEscape(e.OrderID))
	}
	for _, line := range e.Lines {
		fmt.Fprintf(j, "\n    %-28s  %s", line.Account, money.Money{Amount: line.Amount, Currency: e.Currency})
	}
	return j.WriteByte('\n')
}

func (j *journal) balances(at time.Time, title, lead string, balances []Balance) {
	for _, balance := range balances {
		j.declare(balance.Currency)
	}
	fmt.Fprintf(j, "\n%s %s\n", j.day(at), title)
	for _, balance := range balances {
		fmt.Fprintf(j, "    %-28s  %s%s\n", balance.Account, lead, money.Money{Amount: balance.Balance, Currency: balance.Currency})
	}
}
