package sandbox

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
)

var stripeUnits = units{"ISK": 2, "UGX": 2, "MGA": -2}

var stripeDialect = dialect{
	inUse:     stripeProblem(http.StatusConflict, "idempotency_error", "idempotency_key_in_use", "Another request with this key is running."),
	mismatch:  stripeProblem(http.StatusBadRequest, "idempotency_error", "", "This key was first used with other parameters."),
	throttled: stripeProblem(http.StatusTooManyRequests, "invalid_request_error", "rate_limit", "Too many requests."),
	broken:    stripeProblem(http.StatusInternalServerError, "api_error", "", "Something went wrong on our side."),
	stores: func(status int) bool {
		return status == http.StatusOK || status == http.StatusPaymentRequired || status == http.StatusInternalServerError
	},
}

type stripeError struct {
	Type        string `json:"type"`
	Code        string `json:"code,omitzero"`
	DeclineCode string `json:"decline_code,omitzero"`
	Message     string `json:"message"`
}

var stripeDecline = stripeError{"card_error", "card_declined", "generic_decline", "Your card was declined."}

func stripeProblem(status int, kind, code, message string) reply {
	return answer(status, map[string]stripeError{"error": {Type: kind, Code: code, Message: message}})
}

func stripeRefusal(err error) reply {
	status, code := http.StatusBadRequest, "parameter_invalid"
	switch {
	case errors.Is(err, ErrNotFound):
		status, code = http.StatusNotFound, "resource_missing"
	case errors.Is(err, errMethod):
		code = "resource_missing"
	case errors.Is(err, ErrState):
		code = "payment_intent_unexpected_state"
	case errors.Is(err, ErrAmount):
		code = "amount_too_large"
	case errors.Is(err, errRefused):
		return answer(http.StatusPaymentRequired, map[string]stripeError{"error": stripeDecline})
	}
	return stripeProblem(status, "invalid_request_error", code, err.Error())
}

// stripeCall is a POST that has found its intent.
type stripeCall struct {
	*tx
	request *http.Request
	form    url.Values
	intent  *Payment
}

func (c stripeCall) amount(name string, all int64) int64 {
	if !c.form.Has(name) {
		return all
	}
	amount, _ := strconv.ParseInt(c.form.Get(name), 10, 64) // The rules refuse 0.
	return stripeUnits.toISO(amount, c.intent.Currency)
}

func (c stripeCall) result(err error) reply {
	if err != nil {
		return stripeRefusal(err)
	}
	return answer(http.StatusOK, stripeIntentOf(c.intent, c.request, c.form.Has("expand[]")))
}

func (s *Sandbox) routeStripe(mux *http.ServeMux) {
	unauthorized := stripeProblem(http.StatusUnauthorized, "invalid_request_error", "", "Invalid API key.")
	hasKey := func(r *http.Request) bool { return strings.Contains(r.Header.Get("Authorization"), "k_test_") }
	for pattern, handler := range map[string]http.HandlerFunc{
		"POST /v1/payment_intents":                s.stripePost(CallPrepare, stripeCreate),
		"POST /v1/payment_intents/{name}/confirm": s.stripePost(CallAuthorize, stripeConfirm),
		"POST /v1/payment_intents/{name}/capture": s.stripePost(CallCapture, func(c stripeCall) reply {
			return c.result(c.capture(c.intent, c.amount("amount_to_capture", c.intent.Amount), ""))
		}),
		"POST /v1/payment_intents/{name}/cancel": s.stripePost(CallVoid, func(c stripeCall) reply { return c.result(c.void(c.intent, "")) }),
		"POST /v1/refunds":                       s.stripePost(CallRefund, stripeCreateRefund),
		"GET /v1/payment_intents/{name}":         s.read(&stripeDialect, stripeGet),
		"GET /v1/payment_intents":                s.read(&stripeDialect, stripeListIntents),
		"GET /v1/refunds":                        s.read(&stripeDialect, stripeListParts(true)),
		"GET /v1/disputes":                       s.read(&stripeDialect, stripeListParts(false)),
		"GET /v1/balance_transactions":           s.read(&stripeDialect, stripeListBalance),
	} {
		mux.Handle(pattern, guarded(hasKey, unauthorized, handler))
	}
}

func (s *Sandbox) stripePost(kind CallKind, run func(stripeCall) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, unread := readBody(w, r)
		form, unparsed := url.ParseQuery(string(body))
		if err := errors.Join(unread, unparsed); err != nil {
			stripeRefusal(err).write(w)
			return
		}
		x := exchange{
			kind: kind, subject: cmp.Or(r.PathValue("name"), form.Get("payment_intent")), orderID: form.Get("metadata[order_id]"),
			key: scopedKey("stripe", r.Header.Get("Idempotency-Key")), body: body,
		}
		if kind == CallAuthorize {
			known, _ := s.Payment(x.subject)
			x.method = cmp.Or(methodFor(form.Get("payment_method")), known.Method)
		}
		s.serve(w, r, &stripeDialect, x, func(t *tx) reply {
			call := stripeCall{t, r, form, t.findIn(Stripe, x.subject)}
			if call.intent == nil && kind != CallPrepare {
				return stripeRefusal(ErrNotFound)
			}
			return run(call)
		})
	}
}

func stripeCreate(c stripeCall) reply {
	c.intent = &Payment{
		Face: Stripe, Reference: c.form.Get("metadata[semel_reference]"), OrderID: c.form.Get("metadata[order_id]"),
		Currency: money.Currency(strings.ToUpper(c.form.Get("currency"))), Manual: c.form.Get("capture_method") == "manual",
		Method: methodFor(c.form.Get("payment_method")),
	}
	c.intent.Amount = c.amount("amount", 0)
	for _, name := range []string{"confirm", "return_url", "off_session"} {
		if c.form.Has(name) {
			return stripeRefusal(errors.New(name + " belongs to confirming, which this face does only as its own request"))
		}
	}
	if c.intent.Method != "" && checkMethod(c.intent.Method) != nil {
		return stripeRefusal(errMethod)
	}
	return c.result(c.create(c.intent))
}

func stripeConfirm(c stripeCall) reply {
	method := methodFor(c.form.Get("payment_method"))
	if method == "" && c.intent.Status != Declined {
		method = c.intent.Method
	}
	if method == "" {
		return stripeRefusal(ErrState)
	}
	if err := c.attempt(c.intent, method); err != nil {
		return stripeRefusal(err)
	}
	if c.intent.ReturnURL = c.form.Get("return_url"); c.intent.Status == Declined {
		return stripeRefusal(errRefused)
	}
	return c.result(nil)
}

func stripeCreateRefund(c stripeCall) reply {
	part, err := c.refund(c.intent, c.amount("amount", c.intent.refundable()), c.form.Get("metadata[semel_operation]"))
	if err != nil {
		return stripeRefusal(err)
	}
	return answer(http.StatusOK, stripePartOf(c.intent, part))
}

func stripeGet(t *tx, r *http.Request) reply {
	p := t.findIn(Stripe, r.PathValue("name"))
	if p == nil {
		return stripeRefusal(ErrNotFound)
	}
	return answer(http.StatusOK, stripeIntentOf(p, r, r.URL.Query().Has("expand[]")))
}

// stripeList pages through objects that are given oldest first, and sends them newest first.
func stripeList[Item any](r *http.Request, items []Item, idOf func(Item) string) reply {
	slices.Reverse(items)
	page, more := after(items, r.URL.Query().Get("starting_after"), idOf, min(number(r, "limit", 10), 100))
	return answer(http.StatusOK, struct {
		Object  string `json:"object"`
		URL     string `json:"url"`
		Data    []Item `json:"data"`
		HasMore bool   `json:"has_more"`
	}{"list", r.URL.Path, page, more})
}

func stripePeriod(r *http.Request) (from, to time.Time) {
	return time.Unix(int64(number(r, "created[gte]", 0)), 0), time.Unix(int64(number(r, "created[lt]", math.MaxInt32)), 0)
}

func stripeListIntents(t *tx, r *http.Request) reply {
	from, to := stripePeriod(r)
	found, _ := t.page(Stripe, from, to, "", math.MaxInt, nil)
	var intents []stripeIntent
	for _, p := range found {
		intents = append(intents, stripeIntentOf(p, r, r.URL.Query().Get("expand[]") == "data.latest_charge"))
	}
	return stripeList(r, intents, func(intent stripeIntent) string { return intent.ID })
}

func stripeListParts(refunds bool) func(*tx, *http.Request) reply {
	return func(t *tx, r *http.Request) reply {
		p := t.findIn(Stripe, r.URL.Query().Get("payment_intent"))
		if p == nil {
			return stripeRefusal(ErrNotFound)
		}
		var parts []stripeObject
		for _, part := range p.Parts {
			if part.IsRefund() == refunds {
				parts = append(parts, stripePartOf(p, part))
			}
		}
		return stripeList(r, parts, func(part stripeObject) string { return part.ID })
	}
}

func stripeListBalance(t *tx, r *http.Request) reply {
	from, to := stripePeriod(r)
	var transactions []stripeBalanceTransaction
	for _, m := range t.settled(Stripe) {
		if !m.At.Before(from) && m.At.Before(to) {
			transactions = append(transactions, stripeBalanceTransactionOf(t.find(m.PaymentID), m))
		}
	}
	return stripeList(r, transactions, func(transaction stripeBalanceTransaction) string { return transaction.ID })
}
