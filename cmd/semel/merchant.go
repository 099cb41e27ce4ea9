package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[merchantCommand](groupSetUp, "merchant", "Create merchants and set their policy.")
}

type merchantCommand struct {
	Create merchantCreate `cmd:"" help:"Create a merchant and its first API key."`
	Set    merchantSet    `cmd:"" help:"Change a merchant's policy."`
	List   merchantList   `cmd:"" help:"List merchants."`
}

type merchantCreate struct {
	Name string `arg:""`
	Live bool   `help:"Take real money. A live merchant can never use the sandbox."`
	databaseFlags
	outputFlags
}

func (c *merchantCreate) Run(ctx context.Context) error {
	if strings.TrimSpace(c.Name) == "" {
		return errors.New("the merchant needs a name")
	}
	return c.withNew(ctx, app.ProcessorConfig{}, func(a *app.App) error {
		merchant, key, err := a.Store.CreateMerchant(ctx, operator(), c.Name, c.Live)
		if err != nil {
			return err
		}
		created := struct {
			ID     string `json:"id"`
			APIKey string `json:"api_key"`
			KeyID  string `json:"api_key_id"`
		}{merchant.ID, key.Secret, key.ID}
		return show(c.outputFlags, created, func(w io.Writer) {
			fmt.Fprintf(w, "Merchant\t%s\nAPI key\t%s\n\nThe key is shown only now.\n", merchant.ID, key.Secret)
		})
	})
}

type merchantSet struct {
	ID             string         `arg:""`
	KeyTTL         *time.Duration `name:"key-ttl" placeholder:"24h" help:"How long an answer is kept under its idempotency key."`
	KeyScope       *string        `enum:"merchant,api-key" placeholder:"merchant|api-key" help:"Who shares idempotency keys. Fixed after first use."`
	MismatchStatus *int           `enum:"422,409" placeholder:"422|409" help:"The status for a key that is reused for another request."`
	OnTimeout      *string        `enum:"finish,cancel" placeholder:"finish|cancel" help:"What to do with a charge whose outcome is unknown."`
	RateLimit      *int           `placeholder:"N" help:"Requests a second on each node; 0, the default, is no limit."`
	databaseFlags
	outputFlags
}

const longestKeyTTL = 365 * 24 * time.Hour

func (c *merchantSet) Run(ctx context.Context) error {
	if c.KeyTTL != nil && (*c.KeyTTL < time.Second || *c.KeyTTL > longestKeyTTL) {
		return errors.New("--key-ttl must be from 1s to 8760h")
	}
	if c.RateLimit != nil && (*c.RateLimit < 0 || *c.RateLimit > 1_000_000) {
		return errors.New("--rate-limit must be from 0 to 1000000")
	}
	policy := store.Policy{
		KeyTTLMillis: orZero(c.KeyTTL).Milliseconds(), KeyScope: orZero(c.KeyScope),
		MismatchStatus: orZero(c.MismatchStatus), OnTimeout: orZero(c.OnTimeout), RateLimit: c.RateLimit,
	}
	return merchantFlags{c.databaseFlags, c.ID}.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		if err := a.Store.SetPolicy(ctx, operator(), merchant, policy); err != nil {
			return err
		}
		awaitNodes()
		merchant, err := a.Store.Merchant(ctx, merchant.Number)
		if err != nil {
			return err
		}
		return show(c.outputFlags, viewMerchant(merchant), func(w io.Writer) { printMerchants(w, viewMerchant(merchant)) })
	})
}

func orZero[Value any](pointer *Value) (value Value) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

type merchantList struct {
	databaseFlags
	outputFlags
}

func (c *merchantList) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		var views []merchantView
		for _, merchant := range a.Store.Directory().Merchants {
			views = append(views, viewMerchant(merchant))
		}
		return show(c.outputFlags, views, func(w io.Writer) { printMerchants(w, views...) })
	})
}

type merchantView struct {
	ID             string `json:"id"`
	Name           string `json:"name"`
	Live           bool   `json:"live"`
	KeyTTL         string `json:"key_ttl"`
	KeyScope       string `json:"key_scope"`
	MismatchStatus int    `json:"mismatch_status"`
	OnTimeout      string `json:"on_timeout"`
	RateLimit      int    `json:"rate_limit"`
}

func viewMerchant(m *store.Merchant) merchantView {
	return merchantView{m.ID, m.Name, m.Live, m.KeyTTL.String(), m.KeyScope, m.MismatchStatus, m.OnTimeout, m.RateLimit}
}

func printMerchants(w io.Writer, merchants ...merchantView) {
	fmt.Fprintln(w, "ID\tNAME\tLIVE\tKEY TTL\tKEY SCOPE\tMISMATCH\tON TIMEOUT\tRATE LIMIT")
	for _, m := range merchants {
		fmt.Fprintf(w, "%s\t%q\t%t\t%s\t%s\t%d\t%s\t%d\n", m.ID, m.Name, m.Live, m.KeyTTL, m.KeyScope, m.MismatchStatus, m.OnTimeout, m.RateLimit)
	}
}
