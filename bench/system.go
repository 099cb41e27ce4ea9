package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/semel/semel/bench/internal/rig"
	"github.com/semel/semel/internal/child"
)

// system is one way of taking payments, and one row of a table.
type system struct {
	label string
	// baseline is cmd/baseline's name for it, or empty for Semel.
	baseline string
	redis    bool
	large    bool
	// words are Semel's environment, or a baseline's flags.
	words []string
}

const largeSystem = "semel-large"

var knownSystems = map[string]system{
	"semel":       {label: "Semel"},
	"semel-redis": {label: "Semel with Redis", redis: true},
	largeSystem:   {label: "Semel, large database", large: true},
	"textbook":    {label: "Textbook", baseline: "textbook", redis: true},
	"river":       {label: "River", baseline: "river"},
	"dbos":        {label: "DBOS", baseline: "dbos"},
}

func parseSystems(specs []string, preloaded bool) ([]system, error) {
	var systems []system
	for _, spec := range specs {
		name, words, _ := strings.Cut(spec, " ")
		s, known := knownSystems[name]
		if !known {
			return nil, fmt.Errorf("no system is called %q; choose from %v", name, slices.Sorted(maps.Keys(knownSystems)))
		}
		if s.large && !preloaded {
			return nil, fmt.Errorf("%s needs --preload", name)
		}
		s.label, s.words = strings.TrimSpace(s.label+" "+words), strings.Fields(words)
		systems = append(systems, s)
	}
	if preloaded && !slices.ContainsFunc(systems, func(s system) bool { return s.large }) {
		systems = append(systems, knownSystems[largeSystem])
	}
	return systems, nil
}

// capturedByBaseline finds only payments that also have their ledger entry and event.
const capturedByBaseline = `
	SELECT order_id FROM payments p JOIN ledger_entries l ON l.payment_id = p.id JOIN events e ON e.subject = p.id
	WHERE status = 'captured' AND starts_with(order_id, $1)`

// launch starts the trial's server and gives it merchants.
func (t *trial) launch(ctx context.Context) (err error) {
	if t.system.baseline == "" {
		return t.launchSemel(ctx)
	}
	t.capturedQuery = capturedByBaseline
	for i := range t.scenario.merchants {
		t.apiKeys = append(t.apiKeys, fmt.Sprint("merchant-", i))
	}
	t.server, err = t.Launch(ctx, rig.Server, nil, t.bench.baseline, append([]string{
		t.system.baseline, "--listen={addr}", "--database-url=" + t.DatabaseURL,
		"--sandbox-url=" + t.SandboxURL, "--redis-url=" + t.RedisURL,
	}, t.system.words...)...)
	return err
}

func (t *trial) launchSemel(ctx context.Context) (err error) {
	t.capturedQuery = rig.CapturedBySemel
	env := slices.Clone(t.system.words)
	if t.bench.CPUProfile != "" {
		if t.metricsAddr, err = child.FreeAddr(); err != nil {
			return err
		}
		env = append(env, "SEMEL_METRICS_LISTEN="+t.metricsAddr)
	}
	if t.apiKeys, err = t.semelMerchants(ctx); err != nil {
		return err
	}
	t.server, err = t.Serve(ctx, env...)
	return err
}

func (t *trial) semelMerchants(ctx context.Context) (apiKeys []string, _ error) {
	switch {
	case t.scenario.merchants > 1:
		return t.NewMerchants(ctx, t.scenario.merchants)
	case t.system.large && t.scenario.keyTTL == 0:
		apiKey, err := preloadedAPIKey(ctx, t.Stage)
		return []string{apiKey}, err
	}
	merchant, err := t.NewMerchant(ctx, "Shop")
	if err == nil && t.scenario.keyTTL > 0 {
		_, err = t.Semel(ctx, "merchant", "set", merchant.ID, "--key-ttl", t.scenario.keyTTL.String())
	}
	return []string{merchant.APIKey}, err
}
