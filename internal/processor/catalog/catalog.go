// Package catalog makes the adapter for each kind of processor.
package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/adyen"
	"github.com/semel/semel/internal/processor/sandboxclient"
	"github.com/semel/semel/internal/processor/square"
	"github.com/semel/semel/internal/processor/stripe"
	"github.com/semel/semel/internal/processor/toss"
)

// Sandbox is the kind that every test merchant starts with.
const Sandbox = "sandbox"

var constructors = map[string]func(processor.Config) (processor.Adapter, error){
	Sandbox:  sandboxclient.New,
	"stripe": stripe.New,
	"toss":   toss.New,
	"adyen":  adyen.New,
	"square": square.New,
}

// FixedOptions say which account at the processor is meant. Open operations must go on meeting the same one.
var FixedOptions = []string{"account", "merchant_account", "live_url_prefix"}

// Kinds lists what New accepts.
func Kinds() []string { return slices.Sorted(maps.Keys(constructors)) }

// New checks an account's settings without I/O, and returns its adapter. That holds the account's connections,
// limits and breaker, so keep one per account. A type assertion finds its optional interfaces.
func New(kind string, cfg processor.Config) (processor.Adapter, error) {
	construct := constructors[kind]
	if construct == nil {
		return nil, fmt.Errorf("there is no processor %q; there are %s", kind, strings.Join(Kinds(), ", "))
	}
	adapter, err := construct(cfg)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kind, err)
	}
	return adapter, nil
}
