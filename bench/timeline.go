package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/bench/internal/report"
)

const timelineRows = 10

// timeline gives each tenth of a long run its own row, to show whether anything grows or slows.
func (t *trial) timeline(ctx context.Context) error {
	plan := t.scenario.plan
	plan.Duration /= timelineRows
	for row := range timelineRows {
		m, err := t.measure(ctx, plan, t.payments)
		if err != nil {
			return err
		}
		size, err := t.sizes(ctx)
		if err != nil {
			return err
		}
		t.record(fmt.Sprint("to ", time.Duration(row+1)*plan.Duration), m.Speed(paymentsHeading), []report.Figure{
			{Name: "keys MB", Value: size.keys / 1e6},
			{Name: "outbox MB", Value: size.outbox / 1e6},
		}, m.Cost())
	}
	return nil
}

// heldSnapshot stands for a long report or dump, which keeps vacuum from removing dead rows.
func (t *trial) heldSnapshot(ctx context.Context) error {
	return pgx.BeginTxFunc(ctx, t.DB, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT FROM semel.outbox LIMIT 1"); err != nil {
			return err
		}
		return t.timeline(ctx)
	})
}
