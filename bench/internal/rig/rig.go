// Package rig runs what a benchmark measures, each part in its own process: one durable PostgreSQL with the
// built-in database's settings, the sandbox, Redis and the server. It reads their use of CPU from /proc, so it
// needs Linux.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"

	"github.com/semel/semel/internal/localdb"
)

const module = "github.com/semel/semel"

// Options are all optional.
type Options struct {
	// DataDir keeps the cluster between runs. Without it the cluster is temporary.
	DataDir string
	// Semel is a program to measure in place of a build of this tree.
	Semel string
	// Settings are added to PostgreSQL's.
	Settings map[string]string
}

// Rig is a running PostgreSQL and a built semel.
type Rig struct {
	// Semel is the program's path.
	Semel string

	postgres   *localdb.Server
	admin      *pgx.Conn
	postmaster int
}

// Start builds semel and starts PostgreSQL. The working directory must be within the bench module.
func Start(ctx context.Context, options Options) (_ *Rig, err error) {
	r := &Rig{Semel: options.Semel}
	if r.Semel == "" {
		if r.Semel, err = BuildSemel(ctx); err != nil {
			return nil, err
		}
	}
	r.postgres, err = startPostgres(ctx, options.DataDir, localdb.Options{Settings: options.Settings, TCP: true})
	if err != nil {
		return nil, err
	}
	if r.admin, err = pgx.Connect(ctx, r.postgres.URL()); err == nil {
		r.postmaster, err = parentOfBackend(r.admin)
	}
	if err != nil {
		return nil, errors.Join(err, r.postgres.Stop())
	}
	return r, nil
}

// BreakIn writes and drops about as much as a run does. A new cluster has yet to make its log files and touch its
// buffers, which would cost whoever ran first a tenth of their speed.
func (r *Rig) BreakIn(ctx context.Context) error {
	for _, sql := range []string{
		"CREATE TABLE break_in (filler text)", "INSERT INTO break_in SELECT repeat('x', 1900) FROM generate_series(1, 250000)",
		"DROP TABLE break_in", "CHECKPOINT",
	} {
		if _, err := r.admin.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// Close stops PostgreSQL.
func (r *Rig) Close() error {
	return errors.Join(r.admin.Close(context.Background()), r.postgres.Stop())
}

func startPostgres(ctx context.Context, dir string, options localdb.Options) (_ *localdb.Server, err error) {
	if options.Temporary = dir == ""; options.Temporary {
		// /tmp is often in memory, where fsync would cost nothing.
		if dir, err = os.MkdirTemp("/var/tmp", "semel-bench-"); err != nil {
			return nil, err
		}
	}
	return localdb.Start(ctx, dir, options)
}

func parentOfBackend(conn *pgx.Conn) (int, error) {
	backend, err := procfs.NewProc(int(conn.PgConn().PID()))
	if err != nil {
		return 0, err
	}
	stat, err := backend.Stat()
	return stat.PPID, err
}

// BuildSemel compiles semel with its own module's dependencies, as a user would.
func BuildSemel(ctx context.Context) (string, error) { return Build(ctx, "cmd/semel") }

// Build compiles the command in a directory of the repository, such as "bench/cmd/baseline", and returns its path.
// It is quick when nothing has changed.
func Build(ctx context.Context, dir string) (string, error) {
	listed, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("find the repository (run this from bench/): %w", err)
	}
	root := strings.TrimSpace(string(listed))
	program := filepath.Join(root, "bench", ".bin", filepath.Base(dir))
	build := exec.CommandContext(ctx, "go", "build", "-C", filepath.Join(root, dir), "-buildvcs=false", "-o", program)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", dir, err, output)
	}
	return program, nil
}
