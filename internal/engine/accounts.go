package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/catalog"
	"github.com/semel/semel/internal/store"
)

// Account is a merchant's processor account with its adapter, which holds the account's limiter and breaker.
type Account struct {
	*store.Processor
	Merchant *store.Merchant
	Adapter  processor.Adapter
}

// Account returns the processor account with this number.
func (e *Engine) Account(ctx context.Context, number int32) (*Account, error) {
	stored, err := e.store.Processor(ctx, number)
	if err != nil {
		return nil, err
	}
	cached, _ := e.accounts.Load(number)
	known, _ := cached.(*Account)
	if known != nil && known.Processor == stored {
		return known, nil
	}
	account := &Account{Processor: stored}
	if account.Merchant, err = e.store.Merchant(ctx, stored.Merchant); err != nil {
		return nil, err
	}
	if known != nil && reflect.DeepEqual(known.Processor, stored) {
		account.Adapter = known.Adapter
	} else if account.Adapter, err = e.NewAdapter(account.Merchant, stored); err != nil {
		return nil, fmt.Errorf("processor account %s: %w", stored.ID, err)
	}
	// Of callers who raced here, all must end up with one limiter.
	if _, raced := e.accounts.LoadOrStore(number, account); raced && !e.accounts.CompareAndSwap(number, known, account) {
		return e.Account(ctx, number)
	}
	return account, nil
}

// NewAdapter builds an account's adapter, and so checks its settings.
func (e *Engine) NewAdapter(merchant *store.Merchant, account *store.Processor) (processor.Adapter, error) {
	config := processor.Config{
		BaseURL: account.BaseURL, Live: merchant.Live, Options: account.Options, Timeout: e.config.ProcessorTimeout,
		Secret: account.Secrets.API, WebhookSecret: account.Secrets.Webhook,
		WebhookURL: e.config.PublicURL + account.WebhookPath(),
	}
	if account.Kind == store.SandboxKind {
		config.BaseURL, config.Options = e.config.SandboxURL, map[string]string{"account": merchant.ID}
		if e.config.SandboxPublicURL != "" {
			config.Options["public_url"] = e.config.SandboxPublicURL
		}
		maps.Copy(config.Options, account.Options)
	}
	return catalog.New(account.Kind, config)
}

// chooseAccount finds the account that a request names by id or kind. If it names none, the merchant's only
// real account serves, or else the sandbox.
func (e *Engine) chooseAccount(ctx context.Context, merchant *store.Merchant, name string) (*Account, error) {
	var matches, sandbox []*store.Processor
	for _, account := range merchant.Processors {
		switch {
		case name == "" && account.Kind == store.SandboxKind:
			sandbox = append(sandbox, account)
		case name == "" || name == account.ID || name == account.Kind:
			matches = append(matches, account)
		}
	}
	if len(matches) == 0 {
		matches = sandbox
	}
	if len(matches) == 1 {
		return e.Account(ctx, matches[0].Number)
	}
	if len(merchant.Processors) == 0 {
		return nil, &processor.UnsupportedError{Field: "processor", Reason: "the merchant has none; add one with `semel processor add`"}
	}
	var choices []string
	for _, account := range merchant.Processors {
		choices = append(choices, account.ID+" ("+account.Kind+")")
	}
	return nil, &processor.UnsupportedError{Field: "processor", Reason: "name exactly one of " + strings.Join(choices, ", ")}
}

func isUnsupported(err error) bool {
	_, is := errors.AsType[*processor.UnsupportedError](err)
	return is
}
