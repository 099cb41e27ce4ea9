package sandbox

import (
	"errors"
	"net/http"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/semel/semel/internal/money"
)

// Request is the body of each POST in the sandbox's own protocol.
type Request struct {
	Account   string         `json:"account,omitzero"`
	Reference string         `json:"reference,omitzero"`
	OrderID   string         `json:"order_id,omitzero"`
	Amount    int64          `json:"amount,omitzero"`
	Currency  money.Currency `json:"currency,omitzero"`
	Manual    bool           `json:"manual,omitzero"`
	Method    string         `json:"method,omitzero"`
	ReturnURL string         `json:"return_url,omitzero"`
	Operation string         `json:"operation,omitzero"`
}

// View is a payment in the sandbox's own protocol. Error, beside a payment, says why it did not change.
type View struct {
	ID        string         `json:"id,omitzero"`
	Reference string         `json:"reference,omitzero"`
	Status    Status         `json:"status,omitzero"`
	Amount    int64          `json:"amount,omitzero"`
	Currency  money.Currency `json:"currency,omitzero"`
	Captured  int64          `json:"captured,omitzero"`
	Operation string         `json:"operation,omitzero"`
	ExpiresAt time.Time      `json:"expires_at,omitzero"`
	Parts     []Part         `json:"parts,omitzero"`
	Error     *Problem       `json:"error,omitzero"`
	// OrderID and CreatedAt are set in lists only.
	OrderID   string    `json:"order_id,omitzero"`
	CreatedAt time.Time `json:"created_at,omitzero"`
}

// Problem is why the sandbox refused.
type Problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Page is part of a list of payments.
type Page struct {
	Data    []View `json:"data"`
	HasMore bool   `json:"has_more"`
}

const nativePageSize = 1000

var nativeDialect = dialect{
	inUse:     nativeProblem(http.StatusConflict, "key_in_use", "a request with this key is still running"),
	mismatch:  nativeProblem(http.StatusConflict, "key_reused", "this key was used for another request"),
	throttled: nativeProblem(http.StatusTooManyRequests, "rate_limited", "too many requests"),
	broken:    nativeProblem(http.StatusInternalServerError, "internal", "the sandbox failed"),
	stores:    func(status int) bool { return status == http.StatusOK },
}

func nativeProblem(status int, code, message string) reply {
	return answer(status, View{Error: &Problem{code, message}})
}

func problemOf(err error) *Problem {
	codes := map[error]string{
		ErrNotFound: "not_found", ErrState: "invalid_state", ErrAmount: "invalid_amount",
		errMethod: "unknown_payment_method", errRefused: "refused",
	}
	for known, code := range codes {
		if errors.Is(err, known) {
			return &Problem{code, err.Error()}
		}
	}
	return &Problem{"invalid_request", err.Error()}
}

func nativeError(err error) reply {
	status := http.StatusBadRequest
	if errors.Is(err, ErrNotFound) {
		status = http.StatusNotFound
	}
	return answer(status, View{Error: problemOf(err)})
}

func nativeView(p *Payment) View {
	view := View{
		ID: p.ID(), Reference: p.Reference, Status: p.Status, Amount: p.Amount, Currency: p.Currency,
		Captured: p.Captured, Operation: p.Operation, Parts: p.Parts,
	}
	if p.Status == Authorized {
		view.ExpiresAt = p.createdAt().Add(HoldLifetime)
	}
	return view
}

func (s *Sandbox) routeNative(mux *http.ServeMux) {
	mux.HandleFunc("POST /payments", s.nativeCreate)
	mux.HandleFunc("GET /payments", s.nativeList)
	mux.Handle("GET /payments/{name}", s.nativeChange(CallLookUp, func(*tx, *Payment, Request) error { return nil }))
	mux.Handle("POST /payments/{name}/confirm", s.nativeChange(CallAuthorize, func(t *tx, p *Payment, in Request) error {
		if in.Method == "" || p.Status == Challenged && in.Method == p.Method {
			return nil
		}
		return t.attempt(p, in.Method)
	}))
	mux.Handle("POST /payments/{name}/capture", s.nativeChange(CallCapture, func(t *tx, p *Payment, in Request) error {
		return t.capture(p, in.Amount, in.Operation)
	}))
	mux.Handle("POST /payments/{name}/void", s.nativeChange(CallVoid, func(t *tx, p *Payment, in Request) error {
		return t.void(p, in.Operation)
	}))
	mux.Handle("POST /payments/{name}/refunds", s.nativeChange(CallRefund, func(t *tx, p *Payment, in Request) error {
		_, err := t.refund(p, in.Amount, in.Operation)
		return err
	}))
}

func (s *Sandbox) nativeCreate(w http.ResponseWriter, r *http.Request) {
	in, body, err := readJSON[Request](w, r)
	if err != nil {
		nativeError(err).write(w)
		return
	}
	x := exchange{kind: CallAuthorize, subject: in.Reference, orderID: in.OrderID, method: in.Method, key: r.Header.Get("Idempotency-Key"), body: body}
	create := (*tx).charge
	if in.Method == "" {
		x.kind, create = CallPrepare, (*tx).create
	}
	s.serve(w, r, &nativeDialect, x, func(t *tx) reply {
		p := &Payment{
			Face: Native, Account: in.Account, Reference: in.Reference, OrderID: in.OrderID, Amount: in.Amount,
			Currency: in.Currency, Manual: in.Manual, Method: in.Method, ReturnURL: in.ReturnURL,
		}
		if err := create(t, p); err != nil {
			return nativeError(err)
		}
		return answer(http.StatusOK, nativeView(p))
	})
}

func (s *Sandbox) nativeChange(kind CallKind, change func(*tx, *Payment, Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		in, body, err := readJSON[Request](w, r)
		if err != nil {
			nativeError(err).write(w)
			return
		}
		x := exchange{kind: kind, subject: r.PathValue("name"), method: in.Method, key: r.Header.Get("Idempotency-Key"), body: body}
		s.serve(w, r, &nativeDialect, x, func(t *tx) reply {
			p := t.findIn(Native, x.subject)
			if p == nil {
				return nativeError(ErrNotFound)
			}
			err := change(t, p, in)
			if errors.Is(err, errMethod) {
				return nativeError(err)
			}
			view := nativeView(p)
			if err != nil {
				view.Error = problemOf(err)
			}
			return answer(http.StatusOK, view)
		})
	}
}

// timeParameter reads an RFC 3339 time. An absent one is the zero time.
func timeParameter(r *http.Request, name string) (time.Time, error) {
	if !r.URL.Query().Has(name) {
		return time.Time{}, nil
	}
	return time.Parse(time.RFC3339, r.URL.Query().Get(name))
}

func (s *Sandbox) nativeList(w http.ResponseWriter, r *http.Request) {
	from, badFrom := timeParameter(r, "from")
	to, badTo := timeParameter(r, "to")
	if err := errors.Join(badFrom, badTo); err != nil {
		nativeError(err).write(w)
		return
	}
	query := r.URL.Query()
	s.serve(w, r, &nativeDialect, exchange{kind: CallLookUp}, func(t *tx) reply {
		account := query.Get("account")
		found, more := t.page(Native, from, to, query.Get("after"), nativePageSize, func(p *Payment) bool { return p.Account == account })
		page := Page{HasMore: more}
		for _, p := range found {
			view := nativeView(p)
			view.OrderID, view.CreatedAt = p.OrderID, p.createdAt()
			page.Data = append(page.Data, view)
		}
		return answer(http.StatusOK, page)
	})
}

// nativeWebhook sends the payment as it now stands, signed by the Standard Webhooks scheme.
func nativeWebhook(to Endpoint, n notice) (Webhook, error) {
	body := encode(nativeView(n.payment))
	signer, err := standardwebhooks.NewWebhookRaw([]byte(to.Secret))
	if err != nil {
		return Webhook{}, err
	}
	signature, err := signer.Sign(n.id, n.at, body)
	return Webhook{Body: body, Header: http.Header{
		"Webhook-Id": {n.id}, "Webhook-Timestamp": {unixText(n.at)}, "Webhook-Signature": {signature},
	}}, err
}
