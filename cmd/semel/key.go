package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[keyCommand](groupSetUp, "key", "Create, roll and revoke API keys.")
}

type keyCommand struct {
	Create keyCreate `cmd:"" help:"Give a merchant another API key."`
	Roll   keyRoll   `cmd:"" help:"Replace an API key. Retries under the new one find the old one's answers."`
	Revoke keyRevoke `cmd:"" help:"End an API key on every node."`
	List   keyList   `cmd:"" help:"List a merchant's API keys."`
}

type keyCreate struct {
	ReadOnly bool `help:"Allow only GET."`
	merchantFlags
	outputFlags
}

func (c *keyCreate) Run(ctx context.Context) error {
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		key, err := a.Store.CreateKey(ctx, operator(), merchant, c.ReadOnly)
		if err != nil {
			return err
		}
		return showNewKey(c.outputFlags, key)
	})
}

func showNewKey(flags outputFlags, key store.NewKey) error {
	return show(flags, key, func(w io.Writer) {
		fmt.Fprintf(w, "ID\t%s\nAPI key\t%s\n\nThe key is shown only now.\n", key.ID, key.Secret)
	})
}

type keyRoll struct {
	ID      string        `arg:"" help:"The key's id, from 'semel key list'."`
	Overlap time.Duration `default:"24h" help:"How long the old key goes on working."`
	databaseFlags
	outputFlags
}

func (c *keyRoll) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		key, err := a.Store.RollKey(ctx, operator(), c.ID, c.Overlap)
		if err != nil {
			return err
		}
		awaitNodes()
		return showNewKey(c.outputFlags, key)
	})
}

type keyRevoke struct {
	ID string `arg:"" help:"The key's id, from 'semel key list'."`
	databaseFlags
	outputFlags
}

func (c *keyRevoke) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		if err := a.Store.RevokeKey(ctx, operator(), c.ID); err != nil {
			return err
		}
		awaitNodes()
		return show(c.outputFlags, map[string]string{"revoked": c.ID}, func(w io.Writer) { fmt.Fprintln(w, "Revoked", c.ID) })
	})
}

type keyList struct {
	merchantFlags
	outputFlags
}

func (c *keyList) Run(ctx context.Context) error {
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		keys := slices.DeleteFunc(slices.Clone(a.Store.Directory().Keys), func(k *store.APIKey) bool { return k.Merchant != merchant.Number })
		return show(c.outputFlags, keys, func(w io.Writer) {
			fmt.Fprintln(w, "ID\tREAD-ONLY\tCREATED\tSTATE")
			for _, key := range keys {
				state := "active"
				if !key.Valid(time.Now()) {
					state = "ended"
				} else if key.ExpiresAt != nil {
					state = "until " + key.ExpiresAt.UTC().Format(time.RFC3339)
				}
				fmt.Fprintf(w, "%s\t%t\t%s\t%s\n", key.ID, key.ReadOnly, key.CreatedAt.UTC().Format(time.RFC3339), state)
			}
		})
	})
}
