package reconcile

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/books"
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
	Kind      match.Problem   `json:"kind" enum:"missing_in_statement,missing_in_ledger,duplicate,amount_mismatch,currency_mismatch,status_mismatch,forgotten_payment,ledger_mismatch"`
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

// source names a comparison. The words are stored.
type source string

const (
	fromLines   source = "lines"
	fromEntries source = "entries"
	fromPayouts source = "payouts"
	fromListing source = "listing"
	fromLedger  source = "ledger"
)

// finding is a discrepancy with what its row holds besides. Its JSON is that row.
type finding struct {
	Merchant    int32         `json:"merchant"`
	ID          uuid.UUID     `json:"id"`
	Fingerprint uuid.UUID     `json:"fingerprint"`
	Source      source        `json:"source"`
	Status      Status        `json:"status"`
	Kind        match.Problem `json:"kind"`
	At          time.Time     `json:"at"`
	Processor   int32         `json:"processor"`
	Payment     uuid.UUID     `json:"payment,omitzero"`
	Line        uuid.UUID     `json:"line,omitzero"`
	Payout      uuid.UUID     `json:"payout,omitzero"`
	Entry       int64         `json:"entry,omitzero"`
	Unsettled   bool          `json:"unsettled"`
	Body        Discrepancy   `json:"body"`
}

func fingerprint(parts ...any) uuid.UUID { return uuid.UUID(hash(parts...)) }

// findings reads the discrepancies of a merchant, $1, that a condition on d selects.
func findings(ctx context.Context, q store.Querier, condition string, args ...any) ([]finding, error) {
	return store.Query(ctx, q, scanBody[finding], "SELECT json_strip_nulls(to_json(d)) FROM semel.discrepancies d WHERE merchant = $1 AND "+condition, args...)
}

var (
	insertDiscrepancies = &store.Statement{Guard: true, SQL: `
		WITH given AS (SELECT * FROM json_populate_recordset(NULL::semel.discrepancies, $1)),
		written AS (INSERT INTO semel.discrepancies SELECT * FROM given ON CONFLICT DO NOTHING RETURNING id)
		SELECT ARRAY(SELECT id FROM given EXCEPT SELECT id FROM written)`}
	endDiscrepancies = &store.Statement{Guard: true, SQL: `
		WITH given AS (SELECT * FROM json_populate_recordset(NULL::semel.discrepancies, $1)),
		written AS (
			UPDATE semel.discrepancies d SET status = given.status, body = given.body FROM given
			WHERE (d.merchant, d.id) = (given.merchant, given.id) AND d.status = 'open' RETURNING d.id)
		SELECT ARRAY(SELECT id FROM given EXCEPT SELECT id FROM written)`}
)

// move adds a discrepancy's new status to a change, with its event and its audit record.
func (f *finding) move(change *store.Change, merchant *store.Merchant, by store.Actor, status Status, detail string) {
	subject, at := id.ID(f.ID), now()
	write, sequence, word := endDiscrepancies, int32(2), string(status)
	if f.Status, f.Body.Status = status, status; status == Open {
		write, sequence, word = insertDiscrepancies, 1, "opened"
	} else {
		f.Body.ClosedAt = at
	}
	change.Writes = append(change.Writes, store.NewWrite(write, subject, f))
	change.Events = append(change.Events, store.NewEvent(store.EventHead{
		Merchant: merchant.ID, Aggregate: "discrepancy", Prefix: ledger.DiscrepancyPrefix, Subject: subject,
		Sequence: sequence, Type: "discrepancy." + word, At: at,
	}, &f.Body))
	change.Audits = append(change.Audits, store.Audit{Actor: by, Action: "disc." + word, Subject: subject, Detail: detail})
}

// moveAll opens or closes discrepancies, a few in each commit.
func (r *Reconciler) moveAll(merchant *store.Merchant, all []finding, status Status) error {
	for len(all) > 0 {
		some, change := all[:min(len(all), rowsPerCommit)], &store.Change{Merchant: merchant.Number}
		for i := range some {
			some[i].move(change, merchant, store.System, status, string(some[i].Kind)+": "+some[i].Body.Detail)
		}
		if err := r.store.Commit(change); err != nil {
			return err
		}
		discrepanciesMoved.WithLabelValues(string(status)).Add(float64(len(some)))
		all = all[len(some):]
	}
	return nil
}

// report opens those of the findings that are not open already and that no operator has resolved.
func (r *Reconciler) report(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, found []finding) error {
	if len(found) == 0 {
		return nil
	}
	fingerprints, payments := make([][16]byte, len(found)), make([][16]byte, len(found))
	for i := range found {
		fingerprints[i], payments[i] = found[i].Fingerprint, found[i].Payment
	}
	type news struct {
		N                           int
		OrderID, ProcessorReference string
	}
	fresh, err := store.Query(ctx, tx, pgx.RowToStructByPos[news], `
		SELECT min(n), coalesce((SELECT order_id FROM semel.payments WHERE merchant = $1 AND id = k.payment), ''),
		       coalesce((SELECT processor_reference FROM semel.payment_states WHERE id = k.payment), '')
		FROM unnest($2::uuid[], $3::uuid[]) WITH ORDINALITY k (fingerprint, payment, n)
		WHERE (SELECT true FROM semel.discrepancies d WHERE d.fingerprint = k.fingerprint AND status <> 'closed') IS NULL
		GROUP BY fingerprint, payment ORDER BY 1`, merchant.Number, fingerprints, payments)
	opened := make([]finding, len(fresh))
	for i, news := range fresh {
		f, created := found[news.N-1], id.New(now())
		f.Merchant, f.ID, f.Kind, f.At = merchant.Number, uuid.UUID(created), f.Body.Kind, f.Body.Evidence.Time
		f.Body.ID, f.Body.CreatedAt, f.Body.Processor = ledger.DiscrepancyPrefix.Format(created), created.Time(), books.ProcessorID(merchant, f.Processor)
		if f.Payment != uuid.Nil {
			f.Body.PaymentID, f.Body.OrderID = id.Payment.Format(id.ID(f.Payment)), news.OrderID
		}
		if f.Body.Evidence.ProcessorReference == "" {
			f.Body.Evidence.ProcessorReference = news.ProcessorReference
		}
		opened[i] = f
	}
	if err != nil {
		return err
	}
	return r.moveAll(merchant, opened, Open)
}

// closeWhere closes the open discrepancies of a source that a condition on d selects. Its arguments start at $3.
func (r *Reconciler) closeWhere(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, from source, condition string, args ...any) error {
	ids, err := store.Query(ctx, tx, pgx.RowTo[[16]byte],
		"SELECT id FROM semel.discrepancies d WHERE merchant = $1 AND status = 'open' AND source = $2 AND "+condition,
		append([]any{merchant.Number, from}, args...)...)
	for err == nil && len(ids) > 0 {
		var stale []finding
		some := ids[:min(len(ids), linesPerChunk)]
		if stale, err = findings(ctx, tx, "id = ANY ($2)", merchant.Number, some); err == nil {
			err = r.moveAll(merchant, stale, Closed)
		}
		ids = ids[len(some):]
	}
	return err
}

// closeOthers closes the open discrepancies of a source, from since on, that a complete comparison has not found again.
func (r *Reconciler) closeOthers(ctx context.Context, tx pgx.Tx, merchant *store.Merchant, from source, since time.Time, found [][16]byte) error {
	return r.closeWhere(ctx, tx, merchant, from, `at >= $3 AND fingerprint IN (
		SELECT fingerprint FROM semel.discrepancies WHERE merchant = $1 AND status = 'open' EXCEPT SELECT unnest($4::uuid[]))`, since, found)
}
