package main

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/store"
)

// databaseFlags is embedded by every command that uses the database.
type databaseFlags struct {
	app.Config `embed:""`
}

// with runs work on the database, which it starts for the while if it is the built-in one and no node runs.
func (f databaseFlags) with(ctx context.Context, work func(*app.App) error) error {
	return f.withProcessors(ctx, app.ProcessorConfig{}, work)
}

// withProcessors is with for a command that asks processors.
func (f databaseFlags) withProcessors(ctx context.Context, processors app.ProcessorConfig, work func(*app.App) error) error {
	if f.DatabaseURL == "" {
		if err := localdb.CheckExists(f.DataDir); err != nil {
			return err
		}
	}
	return f.withNew(ctx, processors, work)
}

// withNew is withProcessors for a command that may be an installation's first, and so makes the built-in database.
func (f databaseFlags) withNew(ctx context.Context, processors app.ProcessorConfig, work func(*app.App) error) error {
	a, err := app.Open(ctx, f.Config, processors)
	if err != nil {
		return err
	}
	defer a.Close()
	return work(a)
}

// merchantFlags is embedded by every command that concerns one merchant.
type merchantFlags struct {
	databaseFlags
	Merchant string `required:"" placeholder:"ID" help:"The merchant's id."`
}

func (f merchantFlags) withMerchant(ctx context.Context, work func(*app.App, *store.Merchant) error) error {
	return f.with(ctx, func(a *app.App) error {
		merchant, err := a.Store.MerchantByID(ctx, f.Merchant)
		if err != nil {
			return err
		}
		return work(a, merchant)
	})
}

// operator names whoever runs the command, for the audit log.
func operator() store.Actor {
	name := "unknown"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	return store.Operator(cmp.Or(os.Getenv("SUDO_USER"), name))
}

// awaitNodes returns once running nodes have seen a change to merchants, keys or processor accounts.
func awaitNodes() { time.Sleep(store.DirectoryLag) }
