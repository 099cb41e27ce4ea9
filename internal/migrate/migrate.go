// Package migrate brings a PostgreSQL schema up to date, once however many processes start together.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

// ErrNewerSchema means that a later release has migrated the database.
var ErrNewerSchema = errors.New("the database was migrated by a newer release")

// Up applies the goose migrations in files, and records them in schema.migrations.
func Up(ctx context.Context, pool *pgxpool.Pool, schema string, files fs.FS) error {
	// goose gets connections of its own, so that the lock's holder never waits for the caller's pool.
	db := stdlib.OpenDB(*pool.Config().ConnConfig)
	defer func() { _ = db.Close() }()
	provider, err := goose.NewProvider(goose.DialectPostgres, db, files, goose.WithTableName(schema+".migrations"))
	if err != nil {
		return err
	}
	// An ordinary start takes no lock, so one that freezes holds up no other. A missing table is for the slow way.
	var applied int64
	sources := provider.ListSources()
	err = pool.QueryRow(ctx, "SELECT max(version_id) FROM "+pgx.Identifier{schema, "migrations"}.Sanitize(), pgx.QueryExecModeExec).Scan(&applied)
	if err == nil && applied == sources[len(sources)-1].Version {
		return nil
	}
	return locked(ctx, pool, "migrate "+schema, func(tx pgx.Tx) error {
		var exists bool
		err := tx.QueryRow(ctx, `SELECT to_regnamespace($1) IS NOT NULL`, schema).Scan(&exists)
		if err == nil && !exists {
			_, err = db.ExecContext(ctx, "CREATE SCHEMA IF NOT EXISTS "+pgx.Identifier{schema}.Sanitize())
		}
		if err != nil {
			return fmt.Errorf("migrating schema %s: %w", schema, err)
		}
		current, target, err := provider.GetVersions(ctx)
		if err == nil && current > target {
			err = fmt.Errorf("%w: it is at version %d, and this release knows %d; upgrade this program", ErrNewerSchema, current, target)
		}
		if err == nil {
			_, err = provider.Up(ctx)
		}
		if err != nil {
			return fmt.Errorf("migrating schema %s: %w", schema, err)
		}
		return nil
	})
}

// locked runs work under a transaction's lock, which unlike a session's or a lease works through PgBouncer and
// ends with its holder. It waits outside any transaction, or the waiters could take every connection of a pooler
// and leave the holder none to work on.
func locked(ctx context.Context, pool *pgxpool.Pool, name string, work func(pgx.Tx) error) error {
	for held := false; ; time.Sleep(50 * time.Millisecond) {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if err := tx.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock(hashtext($1))", name).Scan(&held); err != nil || !held {
				return err
			}
			return work(tx)
		})
		if err != nil || held {
			return err
		}
	}
}
