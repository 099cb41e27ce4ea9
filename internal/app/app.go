// Package app puts Semel's parts together, for a node or for one command.
package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/api"
	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/outbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/keyring"
)

// Config is what every command needs to find the database. Its tags make it command-line flags.
type Config struct {
	DataDir        string `group:"Database" type:"path" placeholder:"DIR" help:"Where the built-in database and sandbox keep their files (default: in the user's data directory)."`
	DatabaseURL    string `group:"Database" placeholder:"URL" help:"PostgreSQL to use instead of the built-in one."`
	EncryptionKeys string `group:"Database" placeholder:"KEYS" help:"Comma-separated, each the base64 of 32 bytes; the first encrypts. Required with --database-url. Prefer the variable: arguments are visible to other users."`
}

// ProcessorConfig is what a process needs to call processors.
type ProcessorConfig struct {
	PublicURL        string        `placeholder:"URL" help:"Where browsers and processors reach Semel (default: the listening address)."`
	SandboxURL       string        `placeholder:"URL" help:"A shared 'semel sandbox' to use instead of the built-in one."`
	ProcessorTimeout time.Duration `default:"30s" help:"How long one call to a processor may take."`
}

// App is Semel's parts, connected.
type App struct {
	api.Services
	// Worker runs only in a node.
	Worker *outbox.Worker
	// Local is nil unless the built-in database is in use.
	Local *localdb.Server

	// node is nil for a command.
	node *ServeConfig
	// developers is true for a node that only this machine can reach.
	developers bool
	// tasks run beside a node until their context ends.
	tasks []func(context.Context)
	// onDrain ends requests that would otherwise hold up a node's stopping, such as long polls.
	onDrain []func()
	closers []func()
}

// Open connects a command. Its engine moves no money: whatever it makes due is left to the nodes.
// processors may be zero for a command that looks nothing up.
func Open(ctx context.Context, config Config, processors ProcessorConfig) (*App, error) {
	a := &App{}
	err := a.openStore(ctx, config, localdb.Attach)
	if err == nil {
		if processors.SandboxURL == "" {
			processors.SandboxURL = runningSandbox(config.dataDir())
		}
		err = a.wire(processors, engine.Config{Passive: true})
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close undoes Open.
func (a *App) Close() {
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
}

func (c Config) dataDir() string { return cmp.Or(c.DataDir, localdb.DefaultDir()) }

func (a *App) openStore(ctx context.Context, config Config, local func(context.Context, string) (*localdb.Server, error)) (err error) {
	if config.DatabaseURL == "" {
		if a.Local, err = local(ctx, config.dataDir()); err != nil {
			return err
		}
		a.closers = append(a.closers, func() { _ = a.Local.Stop() })
		config.DatabaseURL = a.Local.URL()
		if config.EncryptionKeys == "" {
			if config.EncryptionKeys, err = a.Local.EncryptionKeys(); err != nil {
				return err
			}
		}
	}
	if config.EncryptionKeys == "" {
		return errors.New("SEMEL_ENCRYPTION_KEYS is required with SEMEL_DATABASE_URL; make a key with: openssl rand -base64 32")
	}
	ring, err := keyring.Parse(config.EncryptionKeys)
	if err != nil {
		return fmt.Errorf("SEMEL_ENCRYPTION_KEYS: %w", err)
	}
	if a.Store, err = store.Open(ctx, config.DatabaseURL, ring); err != nil {
		return err
	}
	a.closers = append(a.closers, a.Store.Close)
	return nil
}

func (a *App) wire(processors ProcessorConfig, config engine.Config) error {
	config.Renderer = api.Renderer{}
	config.ProcessorTimeout = cmp.Or(processors.ProcessorTimeout, 30*time.Second)
	config.PublicURL = strings.TrimSuffix(processors.PublicURL, "/")
	config.SandboxURL = strings.TrimSuffix(processors.SandboxURL, "/")
	a.Worker = outbox.New(a.Store)
	a.Engine = engine.New(a.Store, a.Worker, config)
	for _, wire := range []func() error{a.wireEvents, a.wireSagas, a.wireBooks} {
		if err := wire(); err != nil {
			return err
		}
	}
	return nil
}
