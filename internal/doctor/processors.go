package doctor

import (
	"context"
	"crypto/rand"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/store"
)

const probesAtOnce = 8

// Processors checks each account's settings, and asks its processor one question that moves no money.
// The sandbox is asked only if askSandbox is set.
func Processors(ctx context.Context, e *engine.Engine, merchants []*store.Merchant, publicURL string, askSandbox bool) []Finding {
	setUp := check{name: "processors"}
	var accounts []*store.Processor
	for _, merchant := range merchants {
		if len(merchant.Processors) == 0 {
			setUp.add(Warn, "semel processor add KIND --merchant "+merchant.ID, "merchant %s has no processor, so it can take no payment", merchant.ID)
		}
		for _, account := range merchant.Processors {
			if account.Kind != store.SandboxKind || askSandbox {
				accounts = append(accounts, account)
			}
		}
	}
	address, err := url.Parse(publicURL)
	if slices.ContainsFunc(merchants, func(m *store.Merchant) bool { return m.Live }) && (err != nil || address.Scheme != "https") {
		setUp.add(Warn, "Set SEMEL_PUBLIC_URL, here and on every node.", "a merchant is live, but processors and buyers have no https address to reach Semel at")
	}
	if len(accounts) == 0 {
		return setUp.orElse("no account to ask")
	}
	found := make([][]Finding, len(accounts))
	var probes errgroup.Group
	probes.SetLimit(probesAtOnce)
	for i, account := range accounts {
		probes.Go(func() error {
			found[i] = examineAccount(ctx, e, account)
			return nil
		})
	}
	_ = probes.Wait() // Failures are findings.
	return append(setUp.findings, slices.Concat(found...)...)
}

func examineAccount(ctx context.Context, e *engine.Engine, stored *store.Processor) []Finding {
	c := check{name: "processors"}
	name, change := stored.Kind+" account "+stored.ID, "semel processor set "+stored.ID
	account, err := e.Account(ctx, stored.Number)
	if err != nil {
		c.add(Fail, change, "%v", err)
		return c.findings
	}
	switch outcome := probe(ctx, account.Adapter); outcome.Verdict {
	case payment.NotFound, payment.Answered:
	case payment.Unsupported:
		c.add(OK, "", "%s is set up; this processor offers no call that tests its secret", name)
	default:
		c.add(Fail, "Check the network and the processor's status; to change the secret: "+change, "%s does not answer a look-up: %s", name, outcome.Note)
	}
	if _, notifies := account.Adapter.(processor.Notifier); notifies && stored.Kind != store.SandboxKind && stored.Secrets.Webhook == "" {
		c.add(Warn, change, "%s has no webhook secret, so disputes and late outcomes may not arrive", name)
	}
	return c.orElse("%s answers", name)
}

// probe looks up a payment that was never made. It names one, or Stripe's and Square's adapters would answer
// without asking.
func probe(ctx context.Context, adapter processor.Adapter) payment.Outcome {
	name := "doctor" + rand.Text()
	return adapter.LookUp(ctx, &payment.Call{Kind: payment.Charge, ProcessorReference: name, Reference: name})
}
