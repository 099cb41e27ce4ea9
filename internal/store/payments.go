package store

import (
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/batch"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
)

// PaymentJob is the outbox kind of unfinished payments. A payment's job has the payment's id.
const PaymentJob = "payment"

// firstState is the payload of a payment's job until its second commit.
type firstState struct {
	State   *payment.State   `json:"state"`
	Secrets *payment.Secrets `json:"secrets"`
}

// PaymentPayload returns what the job of p must carry.
func PaymentPayload(p *payment.Payment) []byte {
	if p.Version > 1 {
		return nil
	}
	return mustMarshal(&firstState{&p.State, &p.Secrets})
}

func (s *Store) encodePayment(e *encoded, p *payment.Payment) {
	if p.Version == 1 {
		var metadata []byte
		if len(p.Metadata) > 0 {
			metadata = mustMarshal(p.Metadata)
		}
		e.add(paymentRows, id.ID(p.Order), p.ID, e.newRow().
			uuid(p.ID).uuid(p.Order).uuid(p.Root).int8(p.Money.Amount).int4(p.Merchant).int4(p.Processor).int2(p.Attempt).
			boolean(p.Manual).boolean(p.CancelOnTimeout).text(string(p.Money.Currency)).text(p.OrderID).
			text(p.Description).bytes(pgtype.JSONOID, metadata).optionalUUID(p.Saga))
		return
	}
	var secrets []byte
	if p.Stage == "" {
		secrets = s.Ring.Seal(mustMarshal(&p.Secrets), p.ID[:])
	}
	to, progress := laterStateRows, mustMarshal(&p.State)
	if p.Version == 2 {
		to = firstStateRows
	}
	e.add(to, p.ID, p.ID, e.newRow().
		uuid(p.ID).int8(p.Captured).int8(p.Refunded()).int4(p.Merchant).int4(p.Version).int4(p.Sequence).
		text(string(p.Status())).boolean(p.Stage != "").optionalText(storable(p.ProcessorReference)).
		bytes(pgtype.JSONOID, progress).bytes(pgtype.ByteaOID, secrets).optionalTime(p.InDoubtSince()))
}

var paymentExists = &Statement{Guard: true, SQL: `SELECT array_agg(r.id) FROM json_to_recordset($1) r (merchant integer, id uuid)
	WHERE NOT EXISTS (SELECT FROM semel.payments p WHERE p.merchant = r.merchant AND p.id = r.id)`}

// stillStored guards a first state row, which has no version to check, against a failover that has lost the payment
// since it was read. A lease's fence does the same for nothing.
func stillStored(p *payment.Payment) Write {
	return NewWrite(paymentExists, p.ID, struct {
		Merchant int32     `json:"merchant"`
		ID       uuid.UUID `json:"id"`
	}{p.Merchant, uuid.UUID(p.ID)})
}

// PaymentsByID loads those of the ids that are a merchant's payments. q is Pool or a transaction.
func (s *Store) PaymentsByID(ctx context.Context, q Querier, merchant int32, ids [][16]byte) ([]*payment.Payment, error) {
	return s.queryPayments(ctx, q, selectPayments("semel.payments p", "WHERE p.merchant = $1 AND p.id = ANY ($2)"), merchant, ids)
}

// selectPayments reads whole payments, in one snapshot, from the rows that a FROM clause calls p.
func selectPayments(from, rest string) string {
	return `SELECT p.id, p.order_digest, p.root, p.amount, p.merchant, p.processor, p.attempt, p.manual_capture,
		p.cancel_on_timeout, p.currency, p.order_id, p.description, p.metadata, p.saga,
		coalesce(s.captured, 0), coalesce(s.version, 1), coalesce(s.sequence, 0), coalesce(s.status, ''),
		coalesce(s.decided, false), coalesce(s.processor_reference, ''), s.progress,
		CASE WHEN s.id IS NULL THEN (SELECT payload FROM semel.outbox o WHERE o.id = p.id) ELSE s.secrets END
	FROM ` + from + ` LEFT JOIN semel.payment_states s ON s.id = p.id ` + rest
}

func (s *Store) scanPayment(row pgx.CollectableRow) (*payment.Payment, error) {
	var (
		p                          payment.Payment
		saga                       pgtype.UUID
		metadata, progress, sealed []byte
		decided                    bool
	)
	err := row.Scan((*[16]byte)(&p.ID), (*[16]byte)(&p.Order), (*[16]byte)(&p.Root), &p.Money.Amount, &p.Merchant,
		&p.Processor, &p.Attempt, &p.Manual, &p.CancelOnTimeout, (*string)(&p.Money.Currency), &p.OrderID, &p.Description,
		&metadata, &saga, &p.Captured, &p.Version, &p.Sequence, (*string)(&p.Stage), &decided, &p.ProcessorReference, &progress, &sealed)
	if err != nil {
		return nil, err
	}
	p.Saga = saga.Bytes
	switch {
	case !decided:
		p.Stage = ""
	case p.Stage == payment.StatusProcessing || p.Stage == payment.StatusUnknown:
		// A capture or void of the hold is under way.
		p.Stage = payment.StatusAuthorized
	}
	if err := s.decodePayment(&p, metadata, progress, sealed); err != nil {
		return nil, fmt.Errorf("reading payment %s: %w", id.Payment.Format(p.ID), err)
	}
	return &p, nil
}

func (s *Store) decodePayment(p *payment.Payment, metadata, progress, sealed []byte) error {
	if metadata != nil {
		if err := json.Unmarshal(metadata, &p.Metadata); err != nil {
			return err
		}
	}
	if progress != nil {
		if err := json.Unmarshal(progress, &p.State); err != nil || sealed == nil {
			return err
		}
	}
	plain, err := s.Ring.Open(sealed, p.ID[:])
	if err != nil {
		return err
	}
	if progress == nil {
		return json.Unmarshal(plain, &firstState{&p.State, &p.Secrets})
	}
	return json.Unmarshal(plain, &p.Secrets)
}

func (s *Store) queryPayments(ctx context.Context, q Querier, sql string, args ...any) ([]*payment.Payment, error) {
	return Query(ctx, q, s.scanPayment, sql, args...)
}

// paymentKey asks for one payment by merchant and id, or for an order's payments by its digest.
type paymentKey struct {
	merchant int32
	id       id.ID
}

type paymentRead = batch.Call[paymentKey, []*payment.Payment]

var readLimits = batch.Limits{Workers: 2, Batch: 256, Queued: 8192, Wait: readWait}

// newPaymentReader batches reads that match the keys' two arrays, k.merchant and k.id.
func (s *Store) newPaymentReader(match string, keyOf func(*payment.Payment) paymentKey) *batch.Queue[paymentKey, []*payment.Payment] {
	sql := selectPayments("unnest($1::integer[], $2::uuid[]) k (merchant, id) JOIN semel.payments p ON "+match, "ORDER BY p.attempt")
	return batch.New(readLimits, func(calls []*paymentRead) {
		waiting := make(map[paymentKey][]*paymentRead, len(calls))
		var merchants []int32
		var ids [][16]byte
		for _, call := range calls {
			if waiting[call.In] == nil {
				merchants, ids = append(merchants, call.In.merchant), append(ids, call.In.id)
			}
			waiting[call.In] = append(waiting[call.In], call)
		}
		ctx, cancel := context.WithTimeout(context.Background(), readWait)
		defer cancel()
		payments, err := s.queryPayments(ctx, s.Pool, sql, merchants, ids)
		batch.Fail(calls, err)
		for _, p := range payments {
			for _, call := range waiting[keyOf(p)] {
				call.Out = append(call.Out, p)
			}
		}
	})
}

func read(ctx context.Context, queue *batch.Queue[paymentKey, []*payment.Payment], key paymentKey) ([]*payment.Payment, error) {
	payments, err := queue.Do(ctx, key)
	return payments, unavailable(err)
}

func only[Row any](rows []Row, err error) (Row, error) {
	if err == nil && len(rows) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		var none Row
		return none, err
	}
	return rows[0], nil
}

// Payment loads one of a merchant's payments.
func (s *Store) Payment(ctx context.Context, merchant int32, paymentID id.ID) (*payment.Payment, error) {
	return only(read(ctx, s.byID, paymentKey{merchant, paymentID}))
}

// OrderPayments loads an order's attempts, oldest first.
func (s *Store) OrderPayments(ctx context.Context, merchant int32, order payment.OrderDigest) ([]*payment.Payment, error) {
	return read(ctx, s.byOrder, paymentKey{merchant, id.ID(order)})
}

// AnyPayment loads a payment whatever its merchant, for operators.
func (s *Store) AnyPayment(ctx context.Context, paymentID id.ID) (*payment.Payment, error) {
	return only(s.queryPayments(ctx, s.Pool, selectPayments("semel.payments p",
		"WHERE p.merchant = ANY (ARRAY(SELECT number FROM semel.merchants)) AND p.id = $1"), [16]byte(paymentID)))
}

// PaymentFor finds the payment at a processor account that evidence is about.
func (s *Store) PaymentFor(ctx context.Context, account *Processor, evidence payment.Evidence) (*payment.Payment, error) {
	var candidates []*payment.Payment
	var err error
	if order, ours := payment.ParseReference(evidence.Reference); ours {
		candidates, err = s.OrderPayments(ctx, account.Merchant, order)
	} else if evidence.Reference == "" && evidence.ProcessorReference != "" {
		candidates, err = s.PaymentsByProcessorReference(ctx, evidence.ProcessorReference)
	}
	for _, p := range candidates {
		if p.Processor == account.Number && (evidence.Reference == "" || evidence.Reference == p.Reference()) {
			return p, nil
		}
	}
	return only[*payment.Payment](nil, err)
}

const statesToPayments = "semel.payment_states f JOIN semel.payments p ON p.merchant = f.merchant AND p.id = f.id"

// PaymentsByProcessorReference finds payments, of any merchant, by the processor's name for them.
func (s *Store) PaymentsByProcessorReference(ctx context.Context, reference string) ([]*payment.Payment, error) {
	return s.queryPayments(ctx, s.Pool, selectPayments(statesToPayments, "WHERE f.processor_reference = $1 LIMIT 100"), storable(reference))
}

// PaymentsInDoubt lists payments that are parked or have an unknown outcome, longest first.
func (s *Store) PaymentsInDoubt(ctx context.Context, limit int) ([]*payment.Payment, error) {
	return s.queryPayments(ctx, s.Pool, selectPayments(statesToPayments,
		"WHERE f.in_doubt_since IS NOT NULL ORDER BY f.in_doubt_since LIMIT $1"), limit)
}

// Doubt sums up PaymentsInDoubt.
type Doubt struct {
	Payments int64
	Oldest   time.Duration
}

// Doubt counts the payments in doubt.
func (s *Store) Doubt(ctx context.Context) (Doubt, error) {
	return QueryOne(ctx, s.Pool, pgx.RowToStructByPos[Doubt],
		"SELECT count(*), coalesce(now() - min(in_doubt_since), '0') FROM semel.payment_states WHERE in_doubt_since IS NOT NULL")
}

// Window selects part of a list that is ordered by id, newest first. Zero fields select everything.
type Window struct {
	After    id.ID
	From, To time.Time
	Limit    int
}

// Bounds returns the ids that the window lies in: from the first, and below the second.
func (w Window) Bounds() (from, below id.ID) {
	below = id.Earliest(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
	if !w.To.IsZero() {
		below = id.Earliest(w.To)
	}
	if !w.After.IsZero() && w.After.Before(below) {
		below = w.After
	}
	return id.Earliest(w.From), below
}

// Payments lists a merchant's payments, newest first, of one order if that is not zero. q is Pool or a transaction.
func (s *Store) Payments(ctx context.Context, q Querier, merchant int32, order payment.OrderDigest, window Window) ([]*payment.Payment, error) {
	from, below := window.Bounds()
	source, args := "semel.payments", []any{merchant, [16]byte(from), [16]byte(below), window.Limit}
	if order != (payment.OrderDigest{}) {
		// OFFSET keeps the planner on the order index.
		source, args = "(SELECT * FROM semel.payments WHERE order_digest = $5 OFFSET 0) o", append(args, [16]byte(order))
	}
	return s.queryPayments(ctx, q, selectPayments(
		"(SELECT * FROM "+source+" WHERE merchant = $1 AND id >= $2 AND id < $3 ORDER BY id DESC LIMIT $4) p", "ORDER BY p.id DESC"), args...)
}

// StoredAnswer returns the answer under a key, or nil if none can be read now.
func (s *Store) StoredAnswer(ctx context.Context, key idempotency.Digest) *idempotency.Response {
	record, err := s.Keys.Get(ctx, key)
	if err != nil || record == nil || record.State != idempotency.Answered {
		return nil
	}
	return &record.Response
}
