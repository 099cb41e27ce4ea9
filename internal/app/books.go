package app

import (
	"context"
	"errors"
	"time"

	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/reconcile"
)

// BooksConfig holds the flags of serve that concern books.
type BooksConfig struct {
	CheckEvery      time.Duration `group:"Books" default:"5m" help:"How often one node checks recent and open payments against the processors; 0 turns it off."`
	PullSettlements bool          `group:"Books" default:"true" negatable:"" help:"Pull each day's settlements from the processors that have an API for them."`
	AuditRetention  time.Duration `group:"Books" placeholder:"DURATION" help:"Remove audit records older than this, such as 17520h (default: keep them for ever)."`
}

func (a *App) wireBooks() error {
	a.Books, a.Reconciler = books.New(a.Store), reconcile.New(a.Store, a.Engine)
	if a.node == nil {
		return nil
	}
	config := a.node.BooksConfig
	if config.AuditRetention < 0 || config.CheckEvery < 0 {
		return errors.New("--audit-retention and --check-every must not be negative")
	}
	a.Worker.Every("seal", books.SealEvery, time.Minute, func(ctx context.Context) error { return a.Books.Seal(ctx, books.SealWithin) })
	a.Worker.Every("sweep", reconcile.SweepEvery, reconcile.SweepWithin, a.Reconciler.SweepAll)
	a.tasks = append(a.tasks, a.Reconciler.Measure)
	if config.CheckEvery > 0 {
		a.Worker.Every("check", config.CheckEvery, reconcile.CheckWithin, func(ctx context.Context) error { return a.Reconciler.CheckAll(ctx, config.CheckEvery) })
	}
	if config.PullSettlements {
		a.Worker.Every("pull", reconcile.PullEvery, reconcile.PullWithin, func(ctx context.Context) error { return a.Reconciler.PullAll(ctx, time.Now()) })
	}
	if config.AuditRetention > 0 {
		a.Worker.Every("trim-audit", min(time.Hour, config.AuditRetention), 10*time.Minute, func(ctx context.Context) error {
			return a.Books.TrimAudit(ctx, config.AuditRetention)
		})
	}
	return nil
}
