package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/rig"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
)

const (
	largeDatabase = "large"
	chunkSize     = 20_000
	fillers       = 2
	// stemLength is how much of its spelling a payment's id shares with the ids of its events.
	stemLength = 20
)

// preload fills the large database with copies of one real payment, which is several times faster than making
// them. Indexes stay in place, so they grow as in service. Each chunk commits whole, so a fill can be resumed.
func (b *bench) preload(ctx context.Context) (err error) {
	stage, err := b.rig.NewStage(ctx, rig.Setup{Kept: largeDatabase})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stage.Close()) }()
	var begun bool
	if err := stage.DB.QueryRow(ctx, "SELECT to_regclass('bench.original') IS NOT NULL").Scan(&begun); err != nil {
		return err
	}
	if !begun {
		if err := makeOriginal(ctx, stage); err != nil {
			return err
		}
	}

	f := &fill{stage: stage}
	var have int
	if err := stage.DB.QueryRow(ctx, "SELECT merchant_id, copies FROM bench.original").Scan(&f.merchantID, &have); err != nil {
		return err
	}
	if have >= b.Preload {
		return nil
	}
	if f.statements, err = copyStatements(ctx, stage.DB); err != nil {
		return err
	}
	if err := f.run(ctx, have, b.Preload); err != nil {
		return err
	}
	progress("preload: seal and vacuum")
	if _, err := stage.Semel(ctx, "ledger", "seal", "--merchant", f.merchantID); err != nil {
		return err
	}
	_, err = stage.DB.Exec(ctx, "VACUUM ANALYZE")
	return err
}

func preloadedAPIKey(ctx context.Context, stage *rig.Stage) (apiKey string, err error) {
	err = stage.DB.QueryRow(ctx, "SELECT api_key FROM bench.original").Scan(&apiKey)
	return apiKey, err
}

// makeOriginal takes one payment through the API, and sets its rows aside.
func makeOriginal(ctx context.Context, stage *rig.Stage) error {
	merchant, err := stage.NewMerchant(ctx, "Large shop")
	if err != nil {
		return err
	}
	server, err := stage.Serve(ctx)
	if err != nil {
		return err
	}
	defer server.Kill()
	payments := load.NewPayments(merchant.APIKey)
	result, err := load.Run(ctx, load.Plan{Addr: server.Addr, Connections: 1, Duration: time.Minute, Requests: 1}, payments)
	if err != nil || result.Missed() > 0 {
		return errors.Join(err, errors.New("the first payment failed: "+result.Surprise))
	}
	return pgx.BeginFunc(ctx, stage.DB, func(tx pgx.Tx) error {
		var original uuid.UUID
		if err := tx.QueryRow(ctx, "SELECT id FROM semel.payments WHERE order_id = $1", payments.Acknowledged()[0]).Scan(&original); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, "CREATE SCHEMA bench"); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `
			CREATE TABLE bench.original AS
			SELECT id, merchant, order_id, processor_reference, $2::text AS stem, $3::text AS merchant_id, $4::text AS api_key, 0 AS copies
			FROM semel.payment_overview WHERE id = $1`, original, stem(id.ID(original)), merchant.ID, merchant.APIKey)
		if err != nil {
			return err
		}
		return setAside(ctx, tx)
	})
}

func stem(payment id.ID) string { return id.Encoding.EncodeToString(payment[:])[:stemLength] }

type fill struct {
	stage      *rig.Stage
	merchantID string
	statements []string
}

// run writes chunks side by side, but begins and commits them in order, so that the journals have no gap and their
// times never go back.
func (f *fill) run(ctx context.Context, have, want int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fillers)
	previous := make(chan struct{})
	close(previous)
	for from := have; from < want && ctx.Err() == nil; from += chunkSize {
		turn, committed, size, at := previous, make(chan struct{}), min(chunkSize, want-from), time.Now()
		previous = committed
		group.Go(func() error {
			err := pgx.BeginFunc(ctx, f.stage.DB, func(tx pgx.Tx) error {
				if err := f.write(ctx, tx, from-have, size, at); err != nil {
					return err
				}
				select {
				case <-turn:
				case <-ctx.Done():
				}
				_, err := tx.Exec(ctx, "UPDATE bench.original SET copies = $1", from+size)
				return err
			})
			if err == nil {
				close(committed)
				progress("preload: %d of %d", from+size, want)
			}
			return err
		})
	}
	return group.Wait()
}

// write makes the copies numbered from first, counting from the start of this fill.
func (f *fill) write(ctx context.Context, tx pgx.Tx, first, size int, at time.Time) error {
	if _, err := tx.Exec(ctx, createSeeds); err != nil {
		return err
	}
	orderPrefix := "earlier-" + strconv.FormatInt(at.UnixMilli(), 36) + "-"
	_, err := tx.CopyFrom(ctx, pgx.Identifier{"seeds"}, seedColumns, pgx.CopyFromSlice(size, func(i int) ([]any, error) {
		paymentID, order := id.New(time.Now()), orderPrefix+strconv.Itoa(first+i)
		digest := payment.DigestOrder(f.merchantID, order)
		return []any{first + i, at, [16]byte(paymentID), stem(paymentID), order, [16]byte(digest), [16]byte(uuid.New())}, nil
	}))
	if err != nil {
		return err
	}
	for _, statement := range f.statements {
		if _, err := tx.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
