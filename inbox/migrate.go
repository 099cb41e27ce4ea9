package inbox

import (
	"context"
	"embed"
	"io/fs"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/migrate"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Migrate creates or updates the PostgreSQL schema "inbox" in the consumer's own database. Any number of processes
// may call it at once.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error {
	files, _ := fs.Sub(migrations, "migrations")
	return migrate.Up(ctx, pool, "inbox", files)
}

// DB is a *pgxpool.Pool or a *pgx.Conn. It may also be a pgx.Tx, and then the work commits when that does.
type DB interface {
	Begin(ctx context.Context) (pgx.Tx, error)
}
