// Package books reads the ledger: balances at any time, entries and exports. It also seals the ledger and the audit
// log with checkpoints, and applies the audit log's retention.
package books

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/store"
)

// Books is safe for concurrent use.
type Books struct{ store *store.Store }

// New returns the books that a store holds.
func New(s *store.Store) *Books { return &Books{s} }

// Balance is one account's standing in one currency.
type Balance struct {
	Account  string         `json:"account" example:"assets:processor"`
	Code     ledger.Account `json:"code" example:"1100"`
	Currency money.Currency `json:"currency" example:"USD"`
	Debits   int64          `json:"debits"`
	Credits  int64          `json:"credits"`
	Balance  int64          `json:"balance" doc:"Debits less credits, in minor units. In each currency the balances add up to zero."`
}

// BalanceFilter narrows Balances. Its zero value is every processor account, now.
type BalanceFilter struct {
	// At includes the entries booked up to and at that time.
	At        time.Time
	Processor int32
}

// Balances is a merchant's trial balance, by currency and account: a checkpoint plus the entries after it.
func (b *Books) Balances(ctx context.Context, merchant int32, filter BalanceFilter) ([]Balance, error) {
	before := pgtype.Timestamptz{Time: filter.At.Add(time.Microsecond), Valid: !filter.At.IsZero()}
	return store.Query(ctx, b.store.Pool, func(row pgx.CollectableRow) (balance Balance, err error) {
		err = row.Scan(&balance.Code, &balance.Currency, &balance.Debits, &balance.Credits)
		balance.Account, balance.Balance = balance.Code.Name(), balance.Debits-balance.Credits
		return balance, err
	}, `
		WITH cut AS MATERIALIZED (
			SELECT semel.position_before('ledger_entries', 'booked_at', $1, coalesce($2::timestamptz, 'infinity')) AS position)
		SELECT side.account, f.currency, sum(side.debit)::bigint, sum(side.credit)::bigint
		FROM cut LEFT JOIN LATERAL (
			SELECT position, flows FROM semel.checkpoints
			WHERE merchant = $1 AND journal = 'ledger_entries' AND after < cut.position AND position <= cut.position
			ORDER BY after DESC LIMIT 1
		) c ON true,
		unnest(semel.add_flows(c.flows, $1, coalesce(c.position, 0), cut.position)) f,
		LATERAL (VALUES (f.debit, f.amount, 0), (f.credit, 0, f.amount)) side (account, debit, credit)
		WHERE $3 IN (0, f.processor)
		GROUP BY 1, 2 ORDER BY 2, 1`, merchant, before, filter.Processor)
}

// LedgerEntry is an entry as users see it.
type LedgerEntry struct {
	Position    string         `json:"position" doc:"Pass it as after= to read on from this entry."`
	Number      int64          `json:"number" doc:"Counts the merchant's entries from 1, without a gap."`
	Kind        ledger.Kind    `json:"kind" example:"capture"`
	Subject     string         `json:"subject" doc:"The id of the payment, statement or discrepancy."`
	OrderID     string         `json:"order_id,omitzero"`
	Processor   string         `json:"processor,omitzero" doc:"The processor account's id."`
	Amount      int64          `json:"amount"`
	Currency    money.Currency `json:"currency"`
	BookedAt    time.Time      `json:"booked_at" doc:"Balances go by this time."`
	EffectiveAt time.Time      `json:"effective_at" doc:"When the money moved."`
	Lines       []LedgerLine   `json:"lines" doc:"The debit, then the credit."`
}

// LedgerLine is one side of an entry.
type LedgerLine struct {
	Account string         `json:"account"`
	Code    ledger.Account `json:"code"`
	Amount  int64          `json:"amount" doc:"Positive for a debit, negative for a credit."`
}

// EntryFilter selects entries by booking time, from From and before To. Zero fields select everything.
type EntryFilter struct {
	After    store.Cursor
	Subject  id.ID
	From, To time.Time
	Limit    int
}

// Entries reads a merchant's ledger, oldest first.
func (b *Books) Entries(ctx context.Context, merchant *store.Merchant, filter EntryFilter) ([]LedgerEntry, error) {
	source, args := "semel.ledger_entries", []any{
		merchant.Number, filter.After.Epoch, filter.After.Position, zeronull.Timestamptz(filter.From), zeronull.Timestamptz(filter.To), filter.Limit,
	}
	if !filter.Subject.IsZero() {
		// OFFSET keeps the planner on the subject index.
		source, args = "(SELECT * FROM semel.ledger_entries WHERE subject = $7 OFFSET 0)", append(args, [16]byte(filter.Subject))
	}
	return store.Query(ctx, b.store.Pool, func(row pgx.CollectableRow) (LedgerEntry, error) { return scanEntry(row, merchant) }, `
		SELECT (SELECT semel.current_epoch()), position, kind, subject, processor, amount, currency, booked_at, effective_at, debit, credit,
		       coalesce((SELECT order_id FROM semel.payments p WHERE p.merchant = $1 AND p.id = e.subject), '')
		FROM `+source+` e
		WHERE merchant = $1 AND position > (SELECT greatest(semel.resume_position('ledger_entries', $1, $2, $3),
				semel.position_before('ledger_entries', 'booked_at', $1, coalesce($4::timestamptz, '-infinity'))))
		  AND position <= (SELECT semel.position_before('ledger_entries', 'booked_at', $1, coalesce($5::timestamptz, 'infinity')))
		ORDER BY position LIMIT $6`, args...)
}

func scanEntry(row pgx.CollectableRow, merchant *store.Merchant) (LedgerEntry, error) {
	var (
		e             LedgerEntry
		epoch         int64
		subject       [16]byte
		processor     int32
		debit, credit ledger.Account
	)
	err := row.Scan(&epoch, &e.Number, &e.Kind, &subject, &processor, &e.Amount, &e.Currency, &e.BookedAt, &e.EffectiveAt, &debit, &credit, &e.OrderID)
	e.Position, e.Subject = store.Cursor{Epoch: epoch, Position: e.Number}.String(), e.Kind.SubjectPrefix().Format(subject)
	e.BookedAt, e.EffectiveAt, e.Processor = e.BookedAt.UTC(), e.EffectiveAt.UTC(), ProcessorID(merchant, processor)
	e.Lines = []LedgerLine{{debit.Name(), debit, e.Amount}, {credit.Name(), credit, -e.Amount}}
	return e, err
}

// ProcessorID names one of a merchant's processor accounts, or is empty.
func ProcessorID(merchant *store.Merchant, number int32) string {
	for _, account := range merchant.Processors {
		if account.Number == number {
			return account.ID
		}
	}
	return ""
}

// FindProcessor returns the merchant's only processor account with this id or kind, or nil.
func FindProcessor(merchant *store.Merchant, name string) (found *store.Processor) {
	for _, account := range merchant.Processors {
		if account.ID == name || account.Kind == name {
			if found != nil {
				return nil
			}
			found = account
		}
	}
	return found
}

// Total is a trial balance's foot in one currency.
type Total struct {
	Currency money.Currency `json:"currency"`
	Debit    int64          `json:"debit"`
	Credit   int64          `json:"credit"`
}

// Totals adds up the debit and the credit balances, which are equal.
func Totals(balances []Balance) []Total {
	totals := map[money.Currency]Total{}
	for _, balance := range balances {
		total := totals[balance.Currency]
		totals[balance.Currency] = Total{balance.Currency, total.Debit + max(balance.Balance, 0), total.Credit + max(-balance.Balance, 0)}
	}
	return slices.SortedFunc(maps.Values(totals), func(a, b Total) int { return cmp.Compare(a.Currency, b.Currency) })
}
