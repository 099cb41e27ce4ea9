package reconcile

import (
	"cmp"
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/store"
)

// source names a comparison. The words are stored.
type source string

const (
	fromLines   source = "lines"
	fromEntries source = "entries"
	fromPayouts source = "payouts"
	fromBatches source = "batches"
	fromEngine  source = "engine"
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

// complete makes a finding a new discrepancy. The names are those of its payment, if it has one.
func (f *finding) complete(merchant *store.Merchant, orderID, processorReference string) {
	created := id.New(now())
	f.Merchant, f.ID, f.Kind, f.At = merchant.Number, uuid.UUID(created), f.Body.Kind, f.Body.Evidence.Time
	f.Body.ID, f.Body.CreatedAt, f.Body.Processor = ledger.DiscrepancyPrefix.Format(created), created.Time(), books.ProcessorID(merchant, f.Processor)
	if f.Payment != uuid.Nil {
		f.Body.PaymentID, f.Body.OrderID = id.Payment.Format(id.ID(f.Payment)), orderID
	}
	f.Body.Evidence.ProcessorReference = cmp.Or(f.Body.Evidence.ProcessorReference, processorReference)
}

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
		opened[i] = found[news.N-1]
		opened[i].complete(merchant, news.OrderID, news.ProcessorReference)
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
