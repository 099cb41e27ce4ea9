package reconcile

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// Status is where a discrepancy stands.
type Status string

// A discrepancy is Closed when it no longer holds, and Resolved when an operator has dealt with it.
const (
	Open     Status = "open"
	Closed   Status = "closed"
	Resolved Status = "resolved"
)

// ledgerLevel is the level of a discrepancy within Semel's own books.
const ledgerLevel statement.Level = "ledger"

// Discrepancy is a difference between two records of the same money.
type Discrepancy struct {
	ID        string          `json:"id"`
	Kind      match.Problem   `json:"kind" enum:"missing_in_statement,missing_in_ledger,duplicate,amount_mismatch,currency_mismatch,status_mismatch,forgotten_payment,ledger_mismatch,unconfirmed_payment"`
	Level     statement.Level `json:"level" enum:"processor,bank,network,ledger" doc:"Whose record differs from Semel's."`
	Status    Status          `json:"status" enum:"open,closed,resolved" doc:"closed: it no longer holds. resolved: an operator dealt with it."`
	Detail    string          `json:"detail"`
	Processor string          `json:"processor,omitzero" doc:"The processor account's id."`
	PaymentID string          `json:"payment_id,omitzero"`
	OrderID   string          `json:"order_id,omitzero"`
	Ours      money.Money     `json:"ours,omitzero" doc:"What the ledger or the payout says. Money out is negative."`
	Theirs    money.Money     `json:"theirs,omitzero" doc:"What the statement or the processor says."`
	Evidence  Evidence        `json:"evidence"`
	// Adjustment is what Resolve posts unless it is given an amount.
	Adjustment []match.Posting `json:"adjustment,omitzero" doc:"The entries that would make the books agree with the statement."`
	CreatedAt  time.Time       `json:"created_at"`
	ClosedAt   time.Time       `json:"closed_at,omitzero"`
	Resolution Resolution      `json:"resolution,omitzero"`
}

// Evidence says where each side's record is to be found.
type Evidence struct {
	Time               time.Time `json:"time" doc:"When the money moved, or was due."`
	Statement          string    `json:"statement,omitzero" doc:"The id of the import that showed it."`
	Line               int       `json:"line,omitzero" doc:"The line of that file."`
	LineID             string    `json:"line_id,omitzero"`
	Entry              int64     `json:"entry,omitzero" doc:"The ledger entry's number."`
	Reference          string    `json:"reference,omitzero" doc:"Semel's name for the payment at the processor."`
	ProcessorReference string    `json:"processor_reference,omitzero"`
	Payout             string    `json:"payout,omitzero"`
	Text               string    `json:"text,omitzero"`
}

// Filter selects discrepancies, newest first. Zero fields select everything.
type Filter struct {
	store.Window
	Status  Status
	Kind    match.Problem
	Payment id.ID
}

// Discrepancies lists a merchant's discrepancies.
func (r *Reconciler) Discrepancies(ctx context.Context, merchant int32, filter Filter) ([]Discrepancy, error) {
	from, below := filter.Bounds()
	return store.Query(ctx, r.store.Pool, scanBody[Discrepancy], `
		SELECT body FROM semel.discrepancies WHERE merchant = $1 AND id >= $2 AND id < $3
		  AND ($5 = '' OR status = $5) AND ($6 = '' OR kind = $6) AND ($7::uuid IS NULL OR payment = $7)
		ORDER BY id DESC LIMIT $4`, merchant, [16]byte(from), [16]byte(below), filter.Limit, filter.Status, filter.Kind, optionalID(filter.Payment))
}

// EachDiscrepancy passes on every discrepancy that the filter selects, whatever its Limit.
func (r *Reconciler) EachDiscrepancy(ctx context.Context, merchant int32, filter Filter, each func(*Discrepancy) error) error {
	for filter.Limit = linesPerChunk; ; {
		page, err := r.Discrepancies(ctx, merchant, filter)
		for i := 0; err == nil && i < len(page); i++ {
			err = each(&page[i])
		}
		if err != nil || len(page) < filter.Limit {
			return err
		}
		if filter.After, err = ledger.DiscrepancyPrefix.Parse(page[len(page)-1].ID); err != nil {
			return err
		}
	}
}

// Discrepancy returns one of a merchant's discrepancies.
func (r *Reconciler) Discrepancy(ctx context.Context, merchant int32, discrepancyID id.ID) (Discrepancy, error) {
	return store.QueryOne(ctx, r.store.Pool, scanBody[Discrepancy],
		"SELECT body FROM semel.discrepancies WHERE merchant = $1 AND id = $2", merchant, [16]byte(discrepancyID))
}

// MerchantOf finds whose a discrepancy is, for operators.
func (r *Reconciler) MerchantOf(ctx context.Context, discrepancyID id.ID) (*store.Merchant, error) {
	number, err := store.QueryOne(ctx, r.store.Pool, pgx.RowTo[int32],
		"SELECT merchant FROM semel.discrepancies WHERE merchant = ANY (ARRAY(SELECT number FROM semel.merchants)) AND id = $1", [16]byte(discrepancyID))
	if err != nil {
		return nil, err
	}
	return r.store.Merchant(ctx, number)
}

// CountOpen counts a merchant's open discrepancies, or for 0 everybody's.
func (r *Reconciler) CountOpen(ctx context.Context, merchant int32) (int64, error) {
	return store.QueryOne(ctx, r.store.Pool, pgx.RowTo[int64],
		"SELECT count(*) FROM semel.discrepancies WHERE status = 'open' AND ($1 = 0 OR merchant = $1)", merchant)
}
