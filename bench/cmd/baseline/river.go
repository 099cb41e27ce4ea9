package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

const (
	claimWithPayment = `WITH claimed AS (` + claimKey + ` RETURNING payment_id, merchant)
		INSERT INTO payments (id, merchant, order_id, amount, currency, status)
		SELECT payment_id, merchant, $5, $6, $7, 'processing' FROM claimed`
	jobWait = 30 * time.Second
)

var errClaimed = errors.New("the key is already claimed")

// Kind makes an order a River job.
func (order) Kind() string { return "charge" }

// jobs commits a River job with each payment. The request hears from its worker in memory, which is cheaper than
// a subscription, and the job is marked done by River's batch completer.
type jobs struct {
	river.WorkerDefaults[order]
	*shop
	client  *river.Client[pgx.Tx]
	waiting sync.Map // Payment id to chan answer.
}

func startRiver(ctx context.Context, s settings, shop *shop) (takePayment, error) {
	driver := riverpgxv5.New(shop.pool)
	migrator, err := rivermigrate.New(driver, nil)
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	j, workers := &jobs{shop: shop}, river.NewWorkers()
	river.AddWorker(workers, j)
	j.client, err = river.NewClient(driver, &river.Config{
		Workers:           workers,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: s.Workers}},
		FetchCooldown:     s.FetchCooldown,
		FetchPollInterval: s.FetchCooldown,
		PollOnly:          s.PollOnly,
	})
	if err != nil {
		return nil, err
	}
	return j.take, j.client.Start(ctx)
}

func (j *jobs) take(ctx context.Context, o order) (answer, error) {
	done := make(chan answer, 1)
	j.waiting.Store(o.PaymentID, done)
	defer j.waiting.Delete(o.PaymentID)

	switch err := pgx.BeginFunc(ctx, j.pool, func(tx pgx.Tx) error { return j.accept(ctx, tx, o) }); {
	case errors.Is(err, errClaimed):
		return j.stored(ctx, o)
	case err != nil:
		return answer{}, err
	}
	select {
	case made := <-done:
		return made, nil
	case <-time.After(jobWait):
		return answer{}, errInFlight
	}
}

func (j *jobs) accept(ctx context.Context, tx pgx.Tx, o order) error {
	claimed, err := tx.Exec(ctx, claimWithPayment, append(o.claimArgs(), o.OrderID, o.Amount, o.Currency)...)
	if err != nil {
		return err
	}
	if claimed.RowsAffected() == 0 {
		return errClaimed
	}
	_, err = j.client.InsertTx(ctx, tx, o, nil)
	return err
}

func (j *jobs) Work(ctx context.Context, job *river.Job[order]) error {
	made, err := j.settle(ctx, job.Args)
	if err != nil {
		return err
	}
	if done, ok := j.waiting.LoadAndDelete(job.Args.PaymentID); ok {
		done.(chan answer) <- made
	}
	return nil
}
