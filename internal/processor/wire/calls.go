package wire

import (
	"cmp"
	"errors"
	"net/url"
	"strings"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
)

// Opens reports whether a call is a charge or an authorization.
func Opens(call *payment.Call) bool {
	return call.Kind == payment.Charge || call.Kind == payment.Authorize
}

// Untried reports that the buyer has chosen nothing yet, so that a processor which needs a token before it can be
// called has never heard of the call's payment.
func Untried(call *payment.Call) bool {
	opening := cmp.Or(call.Opening, call)
	return opening.Step == 0 && opening.Instrument.Method == "" && !opening.InDoubt && call.ProcessorReference == ""
}

// AttemptKey is the same for every step of a payment's opening call. Sent on the request that makes the payment, it
// keeps a buyer's second choice of method from making a second one.
func AttemptKey(call *payment.Call) string {
	first := *cmp.Or(call.Opening, call)
	first.Step = 0
	return first.Key("")
}

// Fact is the outcome of one fact about a payment that the processor has not named.
func Fact(fact payment.Fact) payment.Outcome {
	return Answered(payment.Evidence{Facts: []payment.Fact{fact}})
}

// RefundDeclined is the processor's verdict on a refund's key. Unlike Rejected it also settles earlier sends, whose
// success would have been replayed.
func RefundDeclined(call *payment.Call, id string, failure *payment.Failure) payment.Outcome {
	return Fact(payment.Fact{Kind: payment.FactRefundFailed, ID: id, Operation: call.Operation(), Money: call.Money, Failure: failure})
}

// NotFound is the outcome of a look-up or void that proves nothing.
func NotFound(note string) payment.Outcome {
	return payment.Outcome{Verdict: payment.NotFound, Note: note}
}

// Unsure turns the outcome of a read that failed, after a request that may have had an effect, into an unknown one.
func Unsure(read payment.Outcome) payment.Outcome {
	if read.Verdict != payment.Answered {
		read.Verdict = payment.Unknown
	}
	return read
}

// Reference returns text if Semel made it as a payment's reference.
func Reference(text string) string {
	if _, ours := payment.ParseReference(text); ours {
		return text
	}
	return ""
}

// Operation returns text if Semel made it as an operation's name.
func Operation(text string) string {
	if payment.IsOperationName(text) {
		return text
	}
	return ""
}

// CheckSecret refuses a secret of the wrong mode, at a processor whose live secrets start in a known way.
func CheckSecret(cfg processor.Config, livePrefixes, publicPrefixes []string) error {
	startsWith := func(prefixes []string) bool {
		for _, prefix := range prefixes {
			if strings.HasPrefix(cfg.Secret, prefix) {
				return true
			}
		}
		return false
	}
	switch live := startsWith(livePrefixes); {
	case cfg.Secret == "":
		return errors.New("the secret is missing")
	case startsWith(publicPrefixes):
		return errors.New("that is not the secret API key")
	case live && !cfg.Live:
		return errors.New("a live secret cannot serve a test merchant")
	case !live && cfg.Live && len(livePrefixes) > 0:
		return errors.New("a live merchant needs a live secret, which starts with " + strings.Join(livePrefixes, " or "))
	}
	return nil
}

// CheckHost refuses an address of the wrong mode, at a processor whose secrets work at one of two domains only.
func CheckHost(cfg processor.Config, liveDomain, testDomain string) error {
	address, err := url.Parse(cfg.BaseURL)
	if err != nil {
		return nil // New says what is wrong with it.
	}
	switch host := strings.TrimSuffix(strings.ToLower(address.Hostname()), "."); {
	case cfg.Live && strings.HasSuffix(host, testDomain):
		return errors.New("a live merchant cannot use the processor's test address")
	case !cfg.Live && strings.HasSuffix(host, liveDomain):
		return errors.New("a test merchant cannot use the processor's live address")
	}
	return nil
}
