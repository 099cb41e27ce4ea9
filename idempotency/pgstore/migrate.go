package pgstore

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed schema.sql
var firstSchema string

// migrations[n] takes the schema from version n to the next.
var migrations = []string{firstSchema}

// ErrNewerSchema means that a later release has migrated the database.
var ErrNewerSchema = errors.New("the idempotency schema is newer than this program")

// Migrate creates or updates the PostgreSQL schema "idempotency". Any number of processes may call it at once.
// When the schema is current it needs no right to change it.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error {
	err := pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		version, err := lockVersion(ctx, tx)
		switch {
		case err != nil || version == len(migrations):
			return err
		case version > len(migrations):
			return fmt.Errorf("%w (version %d, not %d): upgrade the program", ErrNewerSchema, version, len(migrations))
		}
		for _, migration := range migrations[version:] {
			if _, err := tx.Exec(ctx, migration); err != nil {
				return err
			}
		}
		_, err = tx.Exec(ctx, `UPDATE idempotency.version SET version = $1`, unprepared, len(migrations))
		return err
	})
	if err != nil {
		return fmt.Errorf("migrating the idempotency schema: %w", err)
	}
	return nil
}

// lockVersion takes a lock that ends with the transaction, since a session's would be stranded behind PgBouncer.
func lockVersion(ctx context.Context, tx pgx.Tx) (version int, err error) {
	_, err = tx.Exec(ctx, `
		SET LOCAL idle_in_transaction_session_timeout = '30s';
		SELECT pg_advisory_xact_lock(hashtext('idempotency'), 0);
		DO $$ BEGIN
			IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'idempotency') THEN
				CREATE SCHEMA idempotency;
			END IF;
			IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'idempotency' AND tablename = 'version') THEN
				CREATE TABLE idempotency.version (version integer PRIMARY KEY);
				INSERT INTO idempotency.version VALUES (0);
			END IF;
		END $$`)
	if err != nil {
		return 0, err
	}
	err = tx.QueryRow(ctx, `SELECT version FROM idempotency.version`, unprepared).Scan(&version)
	return version, err
}
