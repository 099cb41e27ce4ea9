package reconcile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/verify"
)

// One check of one merchant stays within these, whatever its volume. Statements find the rest.
const (
	// A payment is recent for a day, or until mostListed newer ones have been made.
	recent     = 24 * time.Hour
	mostListed = 5000
	// Look-ups are one call each.
	mostLookUps, lookUpsAtOnce = 200, 4
	lookUpsWithin              = 20 * time.Second
	mostEntriesVerified        = 10_000
	merchantWithin             = 2 * time.Minute
	longestPause               = 200 * time.Millisecond
	// CheckWithin bounds one check of all merchants.
	CheckWithin = 5 * time.Minute
)

// eachMerchant runs work for a few merchants at a time, in an order that starves none, and joins their errors.
func (r *Reconciler) eachMerchant(ctx context.Context, task string, within time.Duration, work func(context.Context, *store.Merchant) error) error {
	merchants := r.store.Directory().Merchants
	errs := make([]error, len(merchants))
	var group errgroup.Group
	group.SetLimit(mostAtOnce)
	for _, i := range rand.Perm(len(merchants)) {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, within)
			defer cancel()
			if err := work(ctx, merchants[i]); err != nil {
				errs[i] = fmt.Errorf("merchant %s: %w", merchants[i].ID, err)
			}
			return nil
		})
	}
	_ = group.Wait()
	err := errors.Join(errs...)
	if err != nil {
		runsFailed.WithLabelValues(task).Inc()
	}
	return err
}

// CheckAll is the continuous check, for a node that runs it every interval.
func (r *Reconciler) CheckAll(ctx context.Context, interval time.Duration) error {
	settle := min(interval/5, time.Minute)
	open, err := r.openPayments(ctx, time.Now().Add(-settle), r.store.Directory().Merchants...)
	// Many merchants are spread over that much time too, so that payments do not feel their check.
	pause := min(mostAtOnce*settle/time.Duration(max(len(r.store.Directory().Merchants), 1)), longestPause)
	return errors.Join(err, r.eachMerchant(ctx, "check", merchantWithin, func(ctx context.Context, merchant *store.Merchant) error {
		defer backoff.Sleep(ctx, pause)
		return r.check(ctx, merchant, time.Now().Add(-settle), open[merchant.Number])
	}))
}

// openPayments draws some of each given merchant's unfinished payments, in one pass over the outbox.
func (r *Reconciler) openPayments(ctx context.Context, before time.Time, merchants ...*store.Merchant) (map[int32][]id.ID, error) {
	numbers := make([]int32, len(merchants))
	for i, merchant := range merchants {
		numbers[i] = merchant.Number
	}
	type draw struct {
		Merchant int32
		Payment  [16]byte
	}
	draws, err := store.Query(ctx, r.store.Pool, pgx.RowToStructByPos[draw], `SELECT merchant, id FROM (
			SELECT merchant, id, row_number() OVER (PARTITION BY merchant ORDER BY random()) AS nth
			FROM semel.outbox WHERE kind = $1 AND NOT leased AND id < $2 AND merchant = ANY ($4)
		) drawn WHERE nth <= $3`, store.PaymentJob, [16]byte(id.Earliest(before)), mostLookUps, numbers)
	open := map[int32][]id.ID{}
	for _, drawn := range draws {
		open[drawn.Merchant] = append(open[drawn.Merchant], drawn.Payment)
	}
	return open, err
}

// Check compares a merchant's recent and open payments with what its processors say, and lets the engine apply any
// news. It then verifies the newest entries, and runs Compare if that has work. Payments younger than settle are
// left to their requests.
func (r *Reconciler) Check(ctx context.Context, merchant *store.Merchant, settle time.Duration) error {
	until := time.Now().Add(-settle)
	open, err := r.openPayments(ctx, until, merchant)
	return errors.Join(err, r.check(ctx, merchant, until, open[merchant.Number]))
}

func (r *Reconciler) check(ctx context.Context, merchant *store.Merchant, until time.Time, open []id.ID) error {
	var errs []error
	for _, stored := range merchant.Processors {
		account, err := r.engine.Account(ctx, stored.Number)
		if err == nil {
			err = r.checkRecent(ctx, account, until)
		}
		errs = append(errs, err)
	}
	r.lookUp(ctx, merchant, open)
	errs = append(errs, r.closeRemembered(ctx, merchant), r.checkEntries(ctx, merchant))

	pending, err := store.QueryOne(ctx, r.store.Pool, pgx.RowTo[bool], `
		SELECT EXISTS (SELECT FROM semel.statements WHERE merchant = $1 AND NOT compared)
		    OR EXISTS (SELECT FROM semel.statement_lines WHERE merchant = $1 AND state = 'differs')
		    OR EXISTS (SELECT FROM semel.postings WHERE merchant = $1)
		    OR EXISTS (SELECT FROM semel.discrepancies WHERE merchant = $1 AND status = 'open' AND source = $2)`, merchant.Number, fromEntries)
	if pending {
		err = r.Compare(ctx, merchant)
	}
	return errors.Join(append(errs, err)...)
}

func scanID(source pgx.CollectableRow) (value id.ID, err error) {
	err = source.Scan(raw(&value))
	return value, err
}

// checkRecent lists an account's recent payments at its processor, or failing that looks up the newest.
func (r *Reconciler) checkRecent(ctx context.Context, account *engine.Account, until time.Time) error {
	from := until.Add(-recent)
	newest, err := store.Query(ctx, r.store.Pool, scanID, `
		SELECT id FROM (SELECT id, processor FROM semel.payments WHERE merchant = $1 AND id >= $3 AND id < $4 ORDER BY id DESC LIMIT $5) p
		WHERE processor = $2`, account.Merchant.Number, account.Number, [16]byte(id.Earliest(from)), [16]byte(id.Earliest(until)), 10*mostListed)
	if err != nil || len(newest) == 0 {
		return err
	}
	if _, lists := account.Adapter.(processor.Lister); !lists {
		r.lookUp(ctx, account.Merchant, newest[:min(len(newest), mostLookUps)])
		return nil
	}
	if len(newest) > mostListed {
		from = newest[mostListed].Time()
	}
	return r.compareListed(ctx, account, from, until)
}

// lookUp asks the processor about some of the payments, and applies what it says. A processor that is down or has no
// look-up only leaves things as they are.
func (r *Reconciler) lookUp(ctx context.Context, merchant *store.Merchant, payments []id.ID) {
	ctx, cancel := context.WithTimeout(ctx, lookUpsWithin)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(lookUpsAtOnce)
	rand.Shuffle(len(payments), func(i, j int) { payments[i], payments[j] = payments[j], payments[i] })
	payments = payments[:min(len(payments), mostLookUps)]
	for i, paymentID := range payments {
		if ctx.Err() != nil || slices.Contains(payments[:i], paymentID) {
			continue
		}
		group.Go(func() error {
			p, err := r.store.Payment(ctx, merchant.Number, paymentID)
			if err == nil {
				_, err = r.engine.Refresh(ctx, p, store.System)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		slog.Debug("a payment could not be looked up for reconciliation", "merchant", merchant.ID, "error", err)
	}
}

// checkEntries reports the payments behind the newest entries whose entries do not add up to their state.
func (r *Reconciler) checkEntries(ctx context.Context, merchant *store.Merchant) error {
	breaches, err := verify.Newest(ctx, r.store, merchant.Number, time.Now().Add(-recent), mostEntriesVerified)
	if err != nil || len(breaches) == 0 {
		return err
	}
	var found []finding
	for _, breach := range breaches {
		p := breach.Payment
		found = append(found, finding{
			Fingerprint: fingerprint(p.ID, match.LedgerMismatch), Source: fromLedger, Processor: p.Processor, Payment: uuid.UUID(p.ID),
			Body: Discrepancy{Kind: match.LedgerMismatch, Level: ledgerLevel, Detail: breach.Detail, Ours: p.Money, Evidence: Evidence{Time: p.ID.Time(), Reference: p.Reference()}},
		})
	}
	return r.locked(ctx, merchant, func(tx pgx.Tx) error { return r.report(ctx, tx, merchant, found) })
}
