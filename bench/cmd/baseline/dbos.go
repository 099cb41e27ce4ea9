package main

import (
	"context"
	"log/slog"
	"os"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
)

// workflows runs a DBOS workflow per payment. Its id is the key's claim and its output the stored response, so it
// needs no table of keys; sharing DBOS's pool lets each transaction carry its own checkpoint.
type workflows struct {
	*shop
	source *dbos.DataSource
}

func startDBOS(ctx context.Context, _ settings, shop *shop) (takePayment, error) {
	runtime, err := dbos.NewContext(ctx, dbos.Config{
		AppName:      "baseline",
		SystemDBPool: shop.pool,
		Logger:       slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		return nil, err
	}
	source, err := dbos.NewDataSource(runtime, shop.pool)
	if err != nil {
		return nil, err
	}
	pay := workflows{shop, source}.pay
	dbos.RegisterWorkflow(runtime, pay)

	return func(_ context.Context, o order) (answer, error) {
		handle, err := dbos.RunWorkflow(runtime, pay, o, dbos.WithWorkflowID(o.scopedKey()))
		if err != nil {
			return answer{}, err
		}
		return handle.GetResult()
	}, dbos.Launch(runtime)
}

func (w workflows) pay(ctx dbos.Context, o order) (answer, error) {
	_, err := dbos.RunAsTransaction(ctx, w.source, func(ctx context.Context, tx dbos.Tx) (bool, error) {
		_, err := tx.Exec(ctx, insertPayment, o.paymentArgs()...)
		return true, err
	})
	if err != nil {
		return answer{}, err
	}
	reference, err := dbos.RunAsStep(ctx, func(ctx context.Context) (string, error) { return w.charge(ctx, o) })
	if err != nil {
		return answer{}, err
	}
	return dbos.RunAsTransaction(ctx, w.source, func(ctx context.Context, tx dbos.Tx) (answer, error) {
		made, err := o.answer(reference)
		if err == nil {
			_, err = tx.Exec(ctx, recordCapture+"SELECT", o.PaymentID, reference, made.Body)
		}
		return made, err
	})
}
