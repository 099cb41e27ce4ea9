package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/processor/catalog"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[processorCommand](groupSetUp, "processor", "Connect a merchant to Stripe, Toss Payments, Adyen or Square.")
}

// Secrets never come from arguments, which other users and the shell's history can read.
const (
	secretVariable        = "SEMEL_PROCESSOR_SECRET"
	webhookSecretVariable = "SEMEL_PROCESSOR_WEBHOOK_SECRET"
)

type processorCommand struct {
	Add  processorAdd  `cmd:"" help:"Add an account. Secrets come from SEMEL_PROCESSOR_SECRET and SEMEL_PROCESSOR_WEBHOOK_SECRET, or a prompt."`
	Set  processorSet  `cmd:"" help:"Change an account's options, or set or rotate its secrets from the same variables or a prompt."`
	List processorList `cmd:"" help:"List a merchant's accounts."`
}

type processorAdd struct {
	Kind    string            `arg:"" enum:"stripe,toss,adyen,square" help:"One of ${enum}."`
	BaseURL string            `placeholder:"URL" help:"Another address than the processor's own, such as that of semel sandbox. It cannot be changed later."`
	Option  map[string]string `placeholder:"K=V" help:"A setting of this processor; see its page in the docs."`
	merchantFlags
	outputFlags
}

func (c *processorAdd) Run(ctx context.Context) error {
	account := store.Processor{ID: store.NewProcessorID(), Kind: c.Kind, BaseURL: c.BaseURL, Options: c.Option}
	if err := readSecrets(&account, os.Getenv(secretVariable) == ""); err != nil {
		return err
	}
	if account.Secrets.API == "" {
		return fmt.Errorf("give the processor's secret API key in %s, or at the prompt on a terminal", secretVariable)
	}
	return c.withMerchant(ctx, func(a *app.App, merchant *store.Merchant) error {
		account.Merchant = merchant.Number
		return saveProcessor(ctx, a, merchant, account, c.outputFlags)
	})
}

type processorSet struct {
	ID     string            `arg:""`
	Option map[string]string `placeholder:"K=V" help:"A setting to change. An empty value restores the default."`
	databaseFlags
	outputFlags
}

func (c *processorSet) Run(ctx context.Context) error {
	var given store.Processor
	if err := readSecrets(&given, len(c.Option) == 0 && os.Getenv(secretVariable)+os.Getenv(webhookSecretVariable) == ""); err != nil {
		return err
	}
	if len(c.Option) == 0 && given.Secrets.API+given.Secrets.Webhook == "" {
		return fmt.Errorf("nothing to change: give --option, %s or %s", secretVariable, webhookSecretVariable)
	}
	// An adapter is built only to check the settings, and nodes alone know where the sandbox is.
	return c.withProcessors(ctx, app.ProcessorConfig{SandboxURL: "http://sandbox.invalid"}, func(a *app.App) error {
		stored, err := a.Store.ProcessorByID(ctx, c.ID)
		if err != nil {
			return fmt.Errorf("processor account (prc_…): %w", err)
		}
		merchant, err := a.Store.Merchant(ctx, stored.Merchant)
		if err != nil {
			return err
		}
		account := *stored
		account.Secrets.API, account.Secrets.Webhook = cmp.Or(given.Secrets.API, stored.Secrets.API), cmp.Or(given.Secrets.Webhook, stored.Secrets.Webhook)
		if account.Options, err = changeOptions(stored.Options, c.Option); err != nil {
			return err
		}
		return saveProcessor(ctx, a, merchant, account, c.outputFlags)
	})
}

func changeOptions(old, changes map[string]string) (map[string]string, error) {
	options := map[string]string{}
	maps.Copy(options, old)
	for name, value := range changes {
		if slices.Contains(catalog.FixedOptions, name) && value != old[name] {
			return nil, fmt.Errorf("option %s cannot change, since open payments belong to that account; add another processor", name)
		}
		if options[name] = value; value == "" {
			delete(options, name)
		}
	}
	return options, nil
}

// readSecrets takes each secret from its variable, or if asked to from a terminal.
func readSecrets(account *store.Processor, prompt bool) error {
	read := func(variable, label string) (string, error) {
		if text := os.Getenv(variable); text != "" || !prompt || !term.IsTerminal(int(os.Stdin.Fd())) {
			return strings.TrimSpace(text), nil
		}
		fmt.Fprint(os.Stderr, label)
		defer fmt.Fprintln(os.Stderr)
		typed, err := term.ReadPassword(int(os.Stdin.Fd()))
		return strings.TrimSpace(string(typed)), err
	}
	var apiErr, webhookErr error
	account.Secrets.API, apiErr = read(secretVariable, "Secret API key: ")
	account.Secrets.Webhook, webhookErr = read(webhookSecretVariable, "Webhook secret (Enter to skip): ")
	return errors.Join(apiErr, webhookErr)
}

func saveProcessor(ctx context.Context, a *app.App, merchant *store.Merchant, account store.Processor, output outputFlags) error {
	if _, err := a.Engine.NewAdapter(merchant, &account); err != nil {
		return err
	}
	if err := a.Store.PutProcessor(ctx, operator(), account); err != nil {
		return err
	}
	awaitNodes()
	view := viewProcessor(&account)
	return show(output, view, func(w io.Writer) {
		fmt.Fprintf(w, "Processor\t%s\nWebhook path\t%s\n", view.ID, view.WebhookPath)
		if !view.Webhooks {
			fmt.Fprintf(w, "\nThat path answers 404 until it has a secret. Register it with the processor, then run\n"+
				"%s=... semel processor set %s\n", webhookSecretVariable, view.ID)
		}
	})
}

type processorList struct {
	merchantFlags
	outputFlags
}

func (c *processorList) Run(ctx context.Context) error {
	return c.withMerchant(ctx, func(_ *app.App, merchant *store.Merchant) error {
		var views []processorView
		for _, account := range merchant.Processors {
			views = append(views, viewProcessor(account))
		}
		return show(c.outputFlags, views, func(w io.Writer) {
			fmt.Fprintln(w, "ID\tKIND\tWEBHOOK PATH\tWEBHOOKS\tBASE URL\tOPTIONS")
			for _, v := range views {
				var options []string
				for _, name := range slices.Sorted(maps.Keys(v.Options)) {
					options = append(options, name+"="+v.Options[name])
				}
				fmt.Fprintf(w, "%s\t%s\t%s\t%t\t%s\t%s\n", v.ID, v.Kind, v.WebhookPath, v.Webhooks, cmp.Or(v.BaseURL, "-"), strings.Join(options, " "))
			}
		})
	})
}

type processorView struct {
	ID          string            `json:"id"`
	Kind        string            `json:"kind"`
	WebhookPath string            `json:"webhook_path"`
	Webhooks    bool              `json:"webhooks_enabled"`
	BaseURL     string            `json:"base_url,omitzero"`
	Options     map[string]string `json:"options"`
}

func viewProcessor(p *store.Processor) processorView {
	return processorView{p.ID, p.Kind, p.WebhookPath(), p.Secrets.Webhook != "", p.BaseURL, p.Options}
}
