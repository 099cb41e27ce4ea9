package sandbox

import (
	"cmp"
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
)

const (
	squareKeyMax       = 45
	squareReferenceMax = 40
)

var errSquareField = errors.New("a field is missing or too long")

var squareDialect = dialect{
	inUse:     squareProblem(http.StatusServiceUnavailable, "API_ERROR", "TEMPORARY_ERROR", "A request with this key is running."),
	mismatch:  squareProblem(http.StatusBadRequest, "INVALID_REQUEST_ERROR", "IDEMPOTENCY_KEY_REUSED", "The key was used for another request."),
	throttled: squareProblem(http.StatusTooManyRequests, "RATE_LIMIT_ERROR", "RATE_LIMITED", "Too many requests."),
	broken:    squareProblem(http.StatusInternalServerError, "API_ERROR", "INTERNAL_SERVER_ERROR", "An internal error."),
	stores:    func(status int) bool { return status == http.StatusOK },
}

func squareProblem(status int, category, code, detail string) reply {
	return answer(status, squareBody{Errors: []squareError{{category, code, detail}}})
}

func squareRefusal(err error) reply {
	switch {
	case errors.Is(err, ErrNotFound):
		return squareProblem(http.StatusNotFound, "INVALID_REQUEST_ERROR", "NOT_FOUND", err.Error())
	case errors.Is(err, errRefused):
		return squareProblem(http.StatusPaymentRequired, "PAYMENT_METHOD_ERROR", "GENERIC_DECLINE", err.Error())
	default:
		return squareProblem(http.StatusBadRequest, "INVALID_REQUEST_ERROR", "BAD_REQUEST", err.Error())
	}
}

type squareRequest struct {
	Key          string      `json:"idempotency_key"`
	Source       string      `json:"source_id"`
	Amount       money.Money `json:"amount_money"`
	Autocomplete *bool       `json:"autocomplete"`
	Reference    string      `json:"reference_id"`
	Note         string      `json:"note"`
	Verification string      `json:"verification_token"`
	PaymentID    string      `json:"payment_id"`
	Reason       string      `json:"reason"`
	Payment      struct {
		Amount money.Money `json:"amount_money"`
	} `json:"payment"`
}

func (s *Sandbox) routeSquare(mux *http.ServeMux) {
	unauthorized := squareProblem(http.StatusUnauthorized, "AUTHENTICATION_ERROR", "UNAUTHORIZED", "This request could not be authorized.")
	hasToken := func(r *http.Request) bool { return strings.HasPrefix(r.Header.Get("Authorization"), "Bearer ") }
	change := func(kind CallKind, do func(*tx, *Payment, squareRequest) error) http.HandlerFunc {
		return s.squareSend(kind, true, func(t *tx, x exchange, in squareRequest) reply {
			p, err := t.findIn(Square, x.subject), ErrNotFound
			if p != nil {
				err = do(t, p, in)
			}
			if err != nil {
				return squareRefusal(err)
			}
			return answer(http.StatusOK, squareBody{Payment: squarePaymentOf(p)})
		})
	}
	for pattern, handler := range map[string]http.HandlerFunc{
		"POST /v2/payments":       s.squareSend(CallAuthorize, true, squareCreate),
		"GET /v2/payments/{name}": change(CallLookUp, func(*tx, *Payment, squareRequest) error { return nil }),
		"PUT /v2/payments/{name}": change(CallCapture, squareLower),
		"POST /v2/payments/{name}/complete": change(CallCapture, func(t *tx, p *Payment, _ squareRequest) error {
			return t.capture(p, cmp.Or(p.Lowered, p.Amount), "")
		}),
		"POST /v2/payments/{name}/cancel":       change(CallVoid, func(t *tx, p *Payment, _ squareRequest) error { return t.void(p, "") }),
		"POST /v2/payments/cancel":              s.squareSend(CallVoid, false, squareCancelByKey),
		"POST /v2/refunds":                      s.squareSend(CallRefund, true, squareCreateRefund),
		"GET /v2/refunds/{name}":                s.read(&squareDialect, squareGetRefund),
		"GET /v2/payments":                      s.read(&squareDialect, squareListPayments),
		"GET /v2/payouts":                       s.read(&squareDialect, squareListPayouts),
		"GET /v2/payouts/{name}/payout-entries": s.read(&squareDialect, squareListEntries),
	} {
		mux.Handle(pattern, guarded(hasToken, unauthorized, handler))
	}
}

// squareSend takes the body's idempotency_key as the request's own if keyed.
func (s *Sandbox) squareSend(kind CallKind, keyed bool, run func(*tx, exchange, squareRequest) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		in, body, err := readJSON[squareRequest](w, r)
		if err == nil && (len(in.Key) > squareKeyMax || len(in.Reference) > squareReferenceMax) {
			err = errSquareField
		}
		if err != nil {
			squareRefusal(err).write(w)
			return
		}
		x := exchange{kind: kind, subject: cmp.Or(r.PathValue("name"), in.PaymentID, in.Reference), orderID: in.Note, method: methodFor(in.Source), body: body}
		if keyed {
			x.key = scopedKey("square", in.Key)
		}
		s.serve(w, r, &squareDialect, x, func(t *tx) reply { return run(t, x, in) })
	}
}

func squareCreate(t *tx, x exchange, in squareRequest) reply {
	if in.Key == "" {
		return squareRefusal(errSquareField)
	}
	p := &Payment{
		Face: Square, Reference: in.Reference, OrderID: in.Note, Amount: in.Amount.Amount, Currency: in.Amount.Currency,
		Manual: in.Autocomplete != nil && !*in.Autocomplete, Method: x.method, Key: in.Key,
	}
	decline := "GENERIC_DECLINE"
	if p.Method == Method3DS { // The challenge runs in the browser, before this request.
		if p.Method = MethodOK; in.Verification == "" {
			p.Method, decline = MethodDecline, "CARD_DECLINED_VERIFICATION_REQUIRED"
		}
	}
	if err := t.charge(p); err != nil {
		return squareRefusal(err)
	}
	body := squareBody{Payment: squarePaymentOf(p)}
	if p.Status == Declined {
		body.Errors = []squareError{{"PAYMENT_METHOD_ERROR", decline, "Authorization error: '" + decline + "'"}}
		return answer(http.StatusPaymentRequired, body)
	}
	return answer(http.StatusOK, body)
}

func squareLower(t *tx, p *Payment, in squareRequest) error {
	switch amount := in.Payment.Amount.Amount; {
	case p.Status != Authorized:
		return ErrState
	case amount <= 0 || amount > p.Amount:
		return ErrAmount
	case t.refusing:
		return errRefused
	default:
		p.Lowered, t.record.Payment = amount, p
		return nil
	}
}

// squareCancelByKey succeeds when nothing matches, and leaves the key free.
func squareCancelByKey(t *tx, _ exchange, in squareRequest) reply {
	for _, p := range slices.Backward(t.payments) {
		if p.Face == Square && p.Key == in.Key && p.Status != Voided && p.Status != Declined {
			if err := t.void(p, ""); err != nil {
				return squareRefusal(err)
			}
			break
		}
	}
	return answer(http.StatusOK, squareBody{})
}

func squareCreateRefund(t *tx, _ exchange, in squareRequest) reply {
	p := t.findIn(Square, in.PaymentID)
	if p == nil {
		return squareRefusal(ErrNotFound)
	}
	part, err := t.refund(p, in.Amount.Amount, in.Reason)
	if errors.Is(err, errRefused) {
		return squareProblem(http.StatusPaymentRequired, "REFUND_ERROR", "REFUND_DECLINED", err.Error())
	}
	if err != nil {
		return squareRefusal(err)
	}
	body := squarePartOf(p, part)
	body.Refund.Status = "PENDING" // A refund is never complete in its first reply.
	return answer(http.StatusOK, body)
}

func squareGetRefund(t *tx, r *http.Request) reply {
	p := t.findIn(Square, r.PathValue("name"))
	if p == nil || p.partIndex(r.PathValue("name")) < 0 {
		return squareRefusal(ErrNotFound)
	}
	return answer(http.StatusOK, squarePartOf(p, p.Parts[p.partIndex(r.PathValue("name"))]))
}

func squareListPayments(t *tx, r *http.Request) reply {
	from, badFrom := timeParameter(r, "begin_time")
	to, badTo := timeParameter(r, "end_time")
	if err := errors.Join(badFrom, badTo); err != nil {
		return squareRefusal(err)
	}
	total := int64(number(r, "total", 0))
	found, more := t.page(Square, from, to, r.URL.Query().Get("cursor"), min(number(r, "limit", 100), 100), func(p *Payment) bool {
		return total == 0 || total == cmp.Or(p.Lowered, p.Amount)
	})
	var body squareBody
	for _, p := range found {
		if body.Payments = append(body.Payments, squarePaymentOf(p)); more {
			body.Cursor = p.ID()
		}
	}
	return answer(http.StatusOK, body)
}

// squarePayoutID gives each day and currency one payout.
func squarePayoutID(m Movement) string {
	return "po_" + m.At.Format(time.DateOnly) + "_" + string(m.Money.Currency)
}

func squareListPayouts(t *tx, _ *http.Request) reply {
	var body squareBody
	for _, m := range t.settled(Square) {
		i := slices.IndexFunc(body.Payouts, func(payout squarePayout) bool { return payout.ID == squarePayoutID(m) })
		if i < 0 {
			i = len(body.Payouts)
			body.Payouts = append(body.Payouts, squarePayout{
				squarePayoutID(m), "SENT", squareLocation, m.At, money.Money{Currency: m.Money.Currency}, m.At.AddDate(0, 0, 1).Format(time.DateOnly),
			})
		}
		body.Payouts[i].Amount.Amount += m.Gross() - m.Fee
	}
	return answer(http.StatusOK, body)
}

func squareListEntries(t *tx, r *http.Request) reply {
	var entries []squareEntry
	for _, m := range t.settled(Square) {
		if squarePayoutID(m) == r.PathValue("name") {
			entries = append(entries, squareEntryOf(m))
		}
	}
	page, more := after(entries, r.URL.Query().Get("cursor"), func(e squareEntry) string { return e.ID }, min(number(r, "limit", 100), 100))
	body := squareBody{Entries: page}
	if more {
		body.Cursor = page[len(page)-1].ID
	}
	return answer(http.StatusOK, body)
}

func squareWebhook(to Endpoint, n notice) (Webhook, error) {
	var event struct {
		ID        string    `json:"event_id"`
		Type      string    `json:"type"`
		CreatedAt time.Time `json:"created_at"`
		Data      struct {
			Object squareBody `json:"object"`
		} `json:"data"`
	}
	event.ID, event.CreatedAt = n.id, n.at.UTC()
	switch {
	case n.Part == 0:
		event.Type, event.Data.Object = "payment.updated", squareBody{Payment: squarePaymentOf(n.payment)}
	case n.part().IsRefund():
		event.Type, event.Data.Object = "refund.updated", squarePartOf(n.payment, n.part())
	default:
		event.Type, event.Data.Object = "dispute.state.updated", squarePartOf(n.payment, n.part())
	}
	body := encode(event)
	signature := base64.StdEncoding.EncodeToString(sign([]byte(to.Secret), to.URL+string(body)))
	return Webhook{Body: body, Header: http.Header{"X-Square-Hmacsha256-Signature": {signature}}}, nil
}
