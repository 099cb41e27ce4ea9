package sandbox

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"math"
	"net/http"
	"slices"
	"strconv"

	"github.com/semel/semel/internal/money"
)

// The faces are written from the vendors' documents and share no code with the adapters, so that a mistake in one
// shows against the other.

// vendorTokens are the vendors' own best-known test tokens.
var vendorTokens = map[string]string{
	"pm_card_visa": MethodOK, "pm_card_mastercard": MethodOK, "pm_card_chargeDeclined": MethodDecline,
	"pm_card_visa_chargeDeclined": MethodDecline, "pm_card_threeDSecure2Required": Method3DS,
	"cnon:card-nonce-ok": MethodOK, "cnon:card-nonce-declined": MethodDecline,
}

func methodFor(token string) string { return cmp.Or(vendorTokens[token], token) }

// units gives, for each currency that a vendor counts otherwise than ISO 4217, the decimals that it adds.
type units map[money.Currency]int

func (u units) toISO(amount int64, currency money.Currency) int64 { return shift(amount, -u[currency]) }

func (u units) fromISO(amount int64, currency money.Currency) int64 {
	return shift(amount, u[currency])
}

func shift(amount int64, digits int) int64 {
	if digits < 0 {
		return amount / int64(math.Pow10(-digits))
	}
	return amount * int64(math.Pow10(digits))
}

func sign(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func (s *Sandbox) routeVendors(mux *http.ServeMux) {
	s.routeStripe(mux)
	s.routeToss(mux)
	s.routeAdyen(mux)
	s.routeSquare(mux)
}

// guarded answers refusal to a request that allowed does not pass.
func guarded(allowed func(*http.Request) bool, refusal reply, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !allowed(r) {
			refusal.write(w)
			return
		}
		next(w, r)
	}
}

// read serves a request that changes nothing.
func (s *Sandbox) read(d *dialect, run func(*tx, *http.Request) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.serve(w, r, d, exchange{kind: CallLookUp, subject: r.PathValue("name")}, func(t *tx) reply { return run(t, r) })
	}
}

func pageURL(r *http.Request, p *Payment) string {
	// Under http.StripPrefix, RequestURI still has the prefix.
	prefix := r.RequestURI[:max(0, len(r.RequestURI)-len(r.URL.RequestURI()))]
	return "http://" + r.Host + prefix + "/pay/" + p.ID()
}

// number reads a query parameter, and takes fallback for one that is absent or not positive.
func number(r *http.Request, name string, fallback int) int {
	if n, err := strconv.Atoi(r.URL.Query().Get(name)); err == nil && n > 0 {
		return n
	}
	return fallback
}

// after returns up to limit items that follow the one with this name, or from the start if none has it.
func after[Item any](items []Item, name string, nameOf func(Item) string, limit int) (page []Item, more bool) {
	items = items[slices.IndexFunc(items, func(item Item) bool { return nameOf(item) == name })+1:]
	return items[:min(limit, len(items))], len(items) > limit
}

// settled lists a face's movements that reach the balance.
func (s *Sandbox) settled(face Face) []Movement {
	return slices.DeleteFunc(s.movements(face), func(m Movement) bool { return m.Gross() == 0 })
}
