package app

import (
	"context"
	"errors"
	"time"

	"github.com/semel/semel/internal/books"
)

// BooksConfig holds the flags of serve that concern books.
type BooksConfig struct {
	AuditRetention time.Duration `group:"Books" placeholder:"DURATION" help:"Remove audit records older than this, such as 17520h (default: keep them for ever)."`
}

func (a *App) wireBooks() error {
	a.Books = books.New(a.Store)
	if a.node == nil {
		return nil
	}
	config := a.node.BooksConfig
	if config.AuditRetention < 0 {
		return errors.New("--audit-retention must not be negative")
	}
	a.Worker.Every("seal", books.SealEvery, time.Minute, func(ctx context.Context) error { return a.Books.Seal(ctx, books.SealWithin) })
	if config.AuditRetention > 0 {
		a.Worker.Every("trim-audit", min(time.Hour, config.AuditRetention), 10*time.Minute, func(ctx context.Context) error {
			return a.Books.TrimAudit(ctx, config.AuditRetention)
		})
	}
	return nil
}
