package rig

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// The names under which processes are measured.
const (
	Generator  = "generator"
	Server     = "server"
	Sandbox    = "sandbox"
	PostgreSQL = "PostgreSQL"
	Redis      = "Redis"
)

const scratchDatabase = "bench"

// Setup is what a stage has besides its database and sandbox.
type Setup struct {
	// Kept names a database that outlives the stage. Without it the stage gets an empty one.
	Kept  string
	Redis bool
	// ProcessorLatency delays each of the sandbox's replies.
	ProcessorLatency time.Duration
}

// Stage is one run's database and processes. A rig has one stage at a time.
type Stage struct {
	DatabaseURL string
	SandboxURL  string
	// RedisURL is empty unless Setup.Redis.
	RedisURL string
	DB       *pgxpool.Pool
	// Dir is a scratch directory.
	Dir string

	rig       *Rig
	processes []*Process
}

// NewStage starts a fresh sandbox, and Redis if asked, so that no run inherits another's state.
func (r *Rig) NewStage(ctx context.Context, setup Setup) (*Stage, error) {
	s := &Stage{rig: r}
	if err := s.open(ctx, setup); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Stage) open(ctx context.Context, setup Setup) (err error) {
	if s.Dir, err = os.MkdirTemp("", "semel-stage-"); err != nil {
		return err
	}
	if err := s.rig.dropScratch(ctx); err != nil {
		return err
	}
	if s.DatabaseURL, err = s.rig.ensureDatabase(ctx, cmp.Or(setup.Kept, scratchDatabase)); err != nil {
		return err
	}
	if s.DB, err = pgxpool.New(ctx, s.DatabaseURL); err != nil {
		return err
	}
	sandbox, err := s.Launch(ctx, Sandbox, nil, s.rig.Semel,
		"sandbox", "--data-dir="+s.Dir, "--listen={addr}", "--latency="+setup.ProcessorLatency.String())
	if err != nil {
		return err
	}
	s.SandboxURL = sandbox.URL()
	if setup.Redis {
		redis, err := s.Launch(ctx, Redis, nil, "redis-server", "--bind", "127.0.0.1", "--port", "{port}", "--save", "")
		if err != nil {
			return err
		}
		s.RedisURL = "redis://" + redis.Addr
	}
	// Every run starts just after a checkpoint, and none pays for the one before it.
	_, err = s.DB.Exec(ctx, "CHECKPOINT")
	return err
}

// Close kills the stage's processes and drops its database, unless that is kept.
func (s *Stage) Close() error {
	for _, process := range slices.Backward(s.processes) {
		process.Kill()
	}
	if s.DB != nil {
		s.DB.Close()
	}
	return errors.Join(s.rig.dropScratch(context.Background()), os.RemoveAll(s.Dir))
}

func (r *Rig) dropScratch(ctx context.Context) error {
	_, err := r.admin.Exec(ctx, "DROP DATABASE IF EXISTS "+scratchDatabase+" WITH (FORCE)")
	return err
}

func (r *Rig) ensureDatabase(ctx context.Context, name string) (string, error) {
	var exists bool
	err := r.admin.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)", name).Scan(&exists)
	if err == nil && !exists {
		_, err = r.admin.Exec(ctx, "CREATE DATABASE "+pgx.Identifier{name}.Sanitize())
	}
	if err != nil {
		return "", err
	}
	address, err := url.Parse(r.postgres.URL())
	if err != nil {
		return "", err
	}
	address.Path = "/" + name
	return address.String(), nil
}
