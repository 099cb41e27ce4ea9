package wire

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/semel/semel/internal/processor"
)

// The options of every account.
const (
	optionRate           = "rate_limit"
	optionConcurrency    = "max_concurrency"
	optionActionLifetime = "action_lifetime"
	optionKeyRetention   = "key_retention"
)

const concurrencyMax = 100_000

// Profile is what an adapter knows about its processor's HTTP API.
type Profile struct {
	// BaseURL is used where the account names none.
	BaseURL string
	// Header goes on every request.
	Header http.Header
	// Rate, per second, and Concurrency are the defaults of the options rate_limit and max_concurrency.
	Rate        float64
	Concurrency int
	Traits      processor.Traits
	// Options are the adapter's own option names.
	Options []string
	// Ours marks the sandbox: it is sent trace context, and the faults that it is asked for open no breaker.
	Ours bool
}

func (p *Profile) apply(options map[string]string) error {
	for name, value := range options {
		var err error
		switch name {
		case optionRate:
			if p.Rate, err = strconv.ParseFloat(value, 64); err != nil || !(p.Rate > 0 && p.Rate <= 1e9) {
				return fmt.Errorf("option %s must be a positive number of requests a second", name)
			}
		case optionConcurrency:
			if p.Concurrency, err = strconv.Atoi(value); err != nil || p.Concurrency < 1 || p.Concurrency > concurrencyMax {
				return fmt.Errorf("option %s must be a whole number from 1 to %d", name, concurrencyMax)
			}
		case optionActionLifetime:
			if p.Traits.ActionLifetime, err = time.ParseDuration(value); err != nil || p.Traits.ActionLifetime <= 0 {
				return fmt.Errorf("option %s must be a duration such as 30m", name)
			}
		case optionKeyRetention:
			// A longer one would let a resend become a second charge.
			promised := p.Traits.KeyRetention
			if p.Traits.KeyRetention, err = time.ParseDuration(value); err != nil || p.Traits.KeyRetention <= 0 || p.Traits.KeyRetention > promised {
				return fmt.Errorf("option %s must be a duration of at most %s", name, promised)
			}
		default:
			if !slices.Contains(p.Options, name) {
				known := slices.Concat(p.Options, []string{optionRate, optionConcurrency, optionActionLifetime, optionKeyRetention})
				return fmt.Errorf("there is no option %q; there are %s", name, strings.Join(known, ", "))
			}
		}
	}
	return nil
}
