package store

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"
)

// SchemaVersions reads the database's version, which is 0 before the first start, and this release's. Unlike Open
// it writes nothing.
func SchemaVersions(ctx context.Context, q Querier) (stored, known int64, err error) {
	files, _ := fs.Glob(migrations, "migrations/*.sql")
	if known, err = goose.NumericComponent(files[len(files)-1]); err != nil {
		return 0, 0, fmt.Errorf("naming migrations: %w", err)
	}
	exists, err := QueryOne(ctx, q, pgx.RowTo[bool], "SELECT to_regclass('semel.migrations') IS NOT NULL")
	if err == nil && exists {
		stored, err = QueryOne(ctx, q, pgx.RowTo[int64], "SELECT coalesce(max(version_id), 0) FROM semel.migrations")
	}
	return stored, known, err
}
