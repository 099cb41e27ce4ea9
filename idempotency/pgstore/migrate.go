package pgstore

import (
	"context"
	"embed"
	"io/fs"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/migrate"
)

//go:embed migrations/*.sql
var migrations embed.FS

// ErrNewerSchema means that a later release has migrated the database.
var ErrNewerSchema = migrate.ErrNewerSchema

// Migrate creates or updates the PostgreSQL schema "idempotency". Any number of processes may call it at once.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	config := privateConfig(pool)
	// The migrations run on connections outside any pool, and this hook is where short-lived passwords come from.
	if config.BeforeConnect != nil {
		if err := config.BeforeConnect(ctx, config.ConnConfig); err != nil {
			return err
		}
	}
	private, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer private.Close()
	return migrate.Up(ctx, private, "idempotency", files)
}
