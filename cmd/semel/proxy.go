package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/proxy"
	"github.com/semel/semel/internal/tuning"
)

func init() {
	register[proxyCommand](groupRun, "proxy", "Make POST and PATCH safe to retry, in front of any HTTP API.")
	register[proxyKeysCommand](groupOperate, "proxy-keys", "List and release the proxy's keys whose outcome is unknown.")
}

type proxyCommand struct {
	proxy.Config      `embed:""`
	proxy.StoreConfig `embed:""`
	logFlags
}

func (c *proxyCommand) Run(ctx context.Context) error {
	c.startLogging()
	defer tuning.CollectLessOften()()
	return proxy.Serve(ctx, c.Config, c.StoreConfig, os.Stdout)
}

type proxyKeysCommand struct {
	List    proxyKeysList    `cmd:"" help:"List the keys whose request may have had an effect but left no answer."`
	Release proxyKeysRelease `cmd:"" help:"Let the next retry of each key run. First make sure that its request had no effect."`
	Reseal  proxyKeysReseal  `cmd:"" help:"Encrypt what PostgreSQL holds under the first encryption key, so that the others can go."`
}

type proxyStoreFlags struct {
	proxy.StoreConfig `embed:""`
}

func (f proxyStoreFlags) with(ctx context.Context, work func(*proxy.Storage) error) error {
	storage, err := proxy.OpenExisting(ctx, f.StoreConfig)
	if err != nil {
		return err
	}
	defer storage.Close()
	return work(storage)
}

type proxyKeysList struct {
	proxyStoreFlags
	outputFlags
}

func (c *proxyKeysList) Run(ctx context.Context) error {
	return c.with(ctx, func(storage *proxy.Storage) error {
		keys, err := storage.List(ctx)
		if err != nil {
			return err
		}
		return show(c.outputFlags, keys, func(w io.Writer) {
			if len(keys) == 0 {
				fmt.Fprintln(w, "No key is unresolved.")
				return
			}
			fmt.Fprintln(w, "ID\tSINCE\tA RETRY\tMETHOD, PATH AND KEY")
			for _, key := range keys {
				retry := "is refused"
				if key.Resumable {
					retry = "resumes"
				}
				fmt.Fprintf(w, "%s\t%s\t%s\t%q\n", key.ID, key.Since.UTC().Format(time.RFC3339), retry, key.Request)
			}
		})
	})
}

type proxyKeysRelease struct {
	proxyStoreFlags
	IDs []idempotency.Digest `arg:"" name:"id" help:"From the list, the log, or the refusal that the client got."`
}

func (c *proxyKeysRelease) Run(ctx context.Context) error {
	return c.with(ctx, func(storage *proxy.Storage) error {
		for _, id := range c.IDs {
			released, err := storage.Store.ReleaseStuck(ctx, id)
			if err != nil {
				return err
			}
			if !released {
				return fmt.Errorf("%s is not an unresolved key: it is running, answered or not in this store", id)
			}
			fmt.Println("Released", id)
		}
		return nil
	})
}

type proxyKeysReseal struct{ proxyStoreFlags }

func (c *proxyKeysReseal) Run(ctx context.Context) error {
	return c.with(ctx, func(storage *proxy.Storage) error {
		err := storage.Reseal(ctx)
		if err == nil {
			fmt.Println("Every key is under the first encryption key.")
		}
		return err
	})
}
