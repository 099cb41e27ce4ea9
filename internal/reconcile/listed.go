package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

const (
	// SweepEvery is how often a node asks whether there has been a restore or a promotion.
	SweepEvery = 10 * time.Second
	// sweepMargin allows for the processor's clock, and for payments that were open when the last surviving one was made.
	sweepMargin = 5 * time.Minute
	// SweepWithin bounds one try at a sweep.
	SweepWithin = 10 * time.Minute
)

// compareListed applies what a processor lists, and reports the payments that do not fit ours or that we do not have.
func (r *Reconciler) compareListed(ctx context.Context, account *engine.Account, from, to time.Time) error {
	lister, lists := account.Adapter.(processor.Lister)
	if !lists {
		return nil
	}
	var found []finding
	var agreed [][16]byte
	var behind []id.ID
	defer func() { r.lookUp(ctx, account.Merchant, behind) }()
	flush := func() error {
		defer func() { found, agreed = nil, nil }()
		return r.locked(ctx, account.Merchant, func(tx pgx.Tx) error {
			if err := r.report(ctx, tx, account.Merchant, found); err != nil {
				return err
			}
			return r.closeWhere(ctx, tx, account.Merchant, fromListing, "fingerprint = ANY ($3)", agreed)
		})
	}
	for listed, err := range lister.Payments(ctx, from, to) {
		if err != nil {
			return errors.Join(fmt.Errorf("listing payments at %s: %w", account.ID, err), flush())
		}
		f, p, err := r.compareOne(ctx, account, listed)
		if err != nil {
			return err
		}
		if p != nil && (listed.Refunded > p.Refunded() || listed.Disputed && len(p.Disputes) == 0) {
			behind = append(behind, p.ID)
		}
		if f.Body.Kind == "" {
			agreed = append(agreed, f.Fingerprint)
		} else {
			found = append(found, f)
		}
		if len(found)+len(agreed) == linesPerChunk {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}

// compareOne returns a finding without a kind if nothing is wrong, and the payment if Semel has it.
func (r *Reconciler) compareOne(ctx context.Context, account *engine.Account, listed processor.Listed) (finding, *payment.Payment, error) {
	evidence := listed.Evidence
	f := finding{
		Fingerprint: fingerprint(account.ID, evidence.Reference, evidence.ProcessorReference), Source: fromListing, Processor: account.Number,
		Body: Discrepancy{Level: statement.Processor, OrderID: listed.OrderID, Theirs: atStake(listed), Evidence: Evidence{
			Time: listed.CreatedAt.UTC(), Reference: evidence.Reference, ProcessorReference: evidence.ProcessorReference,
		}},
	}
	p, err := r.store.PaymentFor(ctx, account.Processor, evidence)
	if errors.Is(err, store.ErrNotFound) {
		if f.Body.Theirs.Amount <= 0 {
			return f, nil, nil
		}
		lost, err := r.isLost(ctx, account, listed)
		if lost {
			f.Body.Kind = match.Forgotten
			f.Body.Detail = fmt.Sprintf("the processor has taken or holds %s under a reference of Semel's, and Semel has no such payment", f.Body.Theirs)
		}
		return f, nil, err
	}
	if err != nil {
		return f, nil, err
	}
	now, err := r.engine.Apply(ctx, p, evidence, store.Audit{Actor: store.System, Action: "payment.check"})
	if now == nil {
		return f, nil, err
	}
	if now.Version != p.Version {
		paymentsConverged.Inc()
	}
	if !errors.Is(err, payment.ErrMismatch) {
		return f, now, nil
	}
	f.Payment, f.Body.Ours, f.Body.Detail = uuid.UUID(p.ID), p.Money, err.Error()
	switch second := evidence.ProcessorReference != now.ProcessorReference && now.ProcessorReference != ""; {
	case second && f.Body.Theirs.Amount > 0:
		f.Body.Kind = match.Duplicate
	case second: // It was declined or has been refunded.
	case f.Body.Theirs.Currency != "" && f.Body.Theirs.Currency != p.Money.Currency:
		f.Body.Kind = match.CurrencyMismatch
	default:
		f.Body.Kind = match.AmountMismatch
	}
	return f, now, nil
}

// atStake is how much of the buyer's money a processor has taken or holds.
func atStake(listed processor.Listed) (held money.Money) {
	returned := listed.Refunded
	for _, fact := range listed.Evidence.Facts {
		switch fact.Kind {
		case payment.FactAuthorized, payment.FactCaptured:
			held = fact.Money
		case payment.FactRefunded, payment.FactCaptureFailed:
			returned += fact.Money.Amount
		case payment.FactVoided:
			return money.Money{}
		}
	}
	held.Amount -= returned
	return held
}

// isLost tells a payment of this merchant's from those of others who share the account at the processor.
func (r *Reconciler) isLost(ctx context.Context, account *engine.Account, listed processor.Listed) (bool, error) {
	order, ours := payment.ParseReference(listed.Evidence.Reference)
	if !ours || listed.OrderID != "" && order != payment.DigestOrder(account.Merchant.ID, listed.OrderID) {
		return false, nil
	}
	return store.QueryOne(ctx, r.store.Pool, pgx.RowTo[bool],
		"SELECT NOT EXISTS (SELECT FROM semel.payments WHERE order_digest = $1 AND processor <> $2)", [16]byte(order), account.Number)
}

// closeRemembered closes the discrepancies of forgotten payments that a client's retry has brought back.
func (r *Reconciler) closeRemembered(ctx context.Context, merchant *store.Merchant) error {
	forgotten, err := findings(ctx, r.store.Pool, "status = 'open' AND kind = $2", merchant.Number, match.Forgotten)
	var back [][16]byte
	for _, f := range forgotten {
		p, err := r.store.PaymentFor(ctx, &store.Processor{Number: f.Processor, Merchant: merchant.Number}, payment.Evidence{Reference: f.Body.Evidence.Reference})
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if err == nil && p.ProcessorReference == f.Body.Evidence.ProcessorReference {
			back = append(back, f.Fingerprint)
		}
	}
	if err != nil || len(back) == 0 {
		return err
	}
	return r.locked(ctx, merchant, func(tx pgx.Tx) error {
		return r.closeWhere(ctx, tx, merchant, fromListing, "fingerprint = ANY ($3)", back)
	})
}

// SweepAll runs Sweep for every merchant, if the database has ever been restored or promoted.
func (r *Reconciler) SweepAll(ctx context.Context) error {
	epoch := r.store.Directory().Epoch
	if epoch.ChangedAt.IsZero() || r.swept.Load() == epoch.Number && time.Since(epoch.ChangedAt) > recent {
		return nil
	}
	err := r.eachMerchant(ctx, "sweep", SweepWithin, r.Sweep)
	if err == nil {
		r.swept.Store(epoch.Number)
	}
	return err
}

// Sweep lists at each processor, once, the payments from the time that a restore or a promotion may have lost: from
// the last one that survived until the new epoch began.
func (r *Reconciler) Sweep(ctx context.Context, merchant *store.Merchant) error {
	type gap struct {
		Processor int32
		Epoch     int64
		StartedAt time.Time
	}
	gaps, err := store.Query(ctx, r.store.Pool, pgx.RowToStructByPos[gap], `
		SELECT p.number, e.epoch, e.started_at
		FROM semel.processors p LEFT JOIN semel.processor_cursors c ON c.processor = p.number
		JOIN semel.epochs e ON e.epoch > coalesce(c.swept_epoch, 0) AND e.epoch > (SELECT min(epoch) FROM semel.epochs) AND e.started_at > p.created_at
		WHERE p.merchant = $1 ORDER BY 1, 2`, merchant.Number)
	errs := []error{err}
	failed := map[int32]bool{}
	for _, g := range gaps {
		if failed[g.Processor] {
			continue
		}
		if err := r.sweepGap(ctx, g.Processor, g.Epoch, g.StartedAt); err != nil {
			errs, failed[g.Processor] = append(errs, err), true
		}
	}
	return errors.Join(append(errs, r.closeRemembered(ctx, merchant))...)
}

func (r *Reconciler) sweepGap(ctx context.Context, number int32, epoch int64, startedAt time.Time) error {
	account, err := r.engine.Account(ctx, number)
	if err != nil {
		return err
	}
	// The ledger's head is exact; a payment's id may be from a request that waited out the failover.
	from, err := store.QueryOne(ctx, r.store.Pool, pgx.RowTo[time.Time], `
		SELECT coalesce((SELECT booked_at FROM semel.epoch_heads h JOIN semel.ledger_entries e ON (e.merchant, e.position) = (h.merchant, h.ledger_entries)
		                 WHERE h.merchant = $1 AND h.epoch = $2), $3)`, account.Merchant.Number, epoch, account.Merchant.CreatedAt)
	if err != nil {
		return err
	}
	if err := r.compareListed(ctx, account, from.Add(-sweepMargin), startedAt.Add(sweepMargin)); err != nil {
		return err
	}
	_, err = r.store.Pool.Exec(ctx, `INSERT INTO semel.processor_cursors (processor, swept_epoch) VALUES ($1, $2)
		ON CONFLICT (processor) DO UPDATE SET swept_epoch = excluded.swept_epoch`, number, epoch)
	return err
}
