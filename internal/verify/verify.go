// Package verify recomputes Semel's invariants from the database, in one snapshot, while nodes run.
package verify

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/store"
)

const mostExamples = 10

// Compiling a query would take longer than running it on one page of payments.
var snapshot = pgx.TxOptions{BeginQuery: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off"}

// Report is the result of every check.
type Report struct {
	OK       bool     `json:"ok"`
	Payments int64    `json:"payments"`
	Checks   []*Check `json:"checks"`
}

// Check is one invariant, and how often it is broken.
type Check struct {
	Name     string   `json:"name"`
	Broken   int64    `json:"broken"`
	Examples []string `json:"examples,omitzero"`
}

func (r *Report) check(name string) *Check {
	check := &Check{Name: name}
	r.Checks = append(r.Checks, check)
	return check
}

func (c *Check) fail(format string, args ...any) {
	if c.Broken++; len(c.Examples) < mostExamples {
		c.Examples = append(c.Examples, fmt.Sprintf(format, args...))
	}
}

// All runs every check.
func All(ctx context.Context, s *store.Store) (*Report, error) {
	report := &Report{OK: true}
	err := pgx.BeginTxFunc(ctx, s.Pool, snapshot, func(tx pgx.Tx) error {
		for _, invariant := range invariants {
			check := report.check(invariant.name)
			rows, _ := tx.Query(ctx, invariant.breaches)
			var breach string
			if _, err := pgx.ForEachRow(rows, []any{&breach}, func() error { check.fail("%s", breach); return nil }); err != nil {
				return fmt.Errorf("checking that %s: %w", invariant.name, err)
			}
		}
		return checkPayments(ctx, s, tx, report)
	})
	for _, check := range report.Checks {
		report.OK = report.OK && check.Broken == 0
	}
	return report, err
}
