package sandbox

import (
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
)

var (
	tossOrderID = regexp.MustCompile(`^[A-Za-z0-9_-]{6,64}$`)
	seoul       = time.FixedZone("KST", 9*60*60)

	errTossRequest = errors.New("the request is not valid")
)

// Toss ignores the body of a request whose key it knows.
var tossDialect = dialect{
	inUse:     tossProblem(http.StatusConflict, "IDEMPOTENT_REQUEST_PROCESSING", "An earlier request is still running."),
	throttled: tossProblem(http.StatusForbidden, "FORBIDDEN_CONSECUTIVE_REQUEST", "Too many requests."),
	broken:    tossProblem(http.StatusInternalServerError, "FAILED_INTERNAL_SYSTEM_PROCESSING", "The request failed."),
	stores:    func(status int) bool { return status < http.StatusInternalServerError },
}

func tossProblem(status int, code, message string) reply {
	return answer(status, Problem{code, message})
}

func tossRefusal(err error) reply {
	status, code := http.StatusBadRequest, "INVALID_REQUEST"
	switch {
	case errors.Is(err, ErrNotFound):
		status, code = http.StatusNotFound, "NOT_FOUND_PAYMENT"
	case errors.Is(err, errMethod):
		code = "INVALID_BILL_KEY_REQUEST"
	case errors.Is(err, ErrState):
		code = "ALREADY_PROCESSED_PAYMENT"
	case errors.Is(err, ErrAmount):
		status, code = http.StatusForbidden, "NOT_CANCELABLE_AMOUNT"
	case errors.Is(err, errRefused):
		code = "REFUND_REJECTED"
	}
	return tossProblem(status, code, err.Error())
}

type tossRequest struct {
	PaymentKey   string `json:"paymentKey"`
	OrderID      string `json:"orderId"`
	OrderName    string `json:"orderName"`
	CustomerKey  string `json:"customerKey"`
	Amount       int64  `json:"amount"`
	CancelReason string `json:"cancelReason"`
	CancelAmount int64  `json:"cancelAmount"`
}

type tossPayment struct {
	PaymentKey         string       `json:"paymentKey"`
	OrderID            string       `json:"orderId"`
	OrderName          string       `json:"orderName"`
	Status             string       `json:"status"`
	Currency           string       `json:"currency"`
	TotalAmount        int64        `json:"totalAmount"`
	BalanceAmount      int64        `json:"balanceAmount"`
	ApprovedAt         *time.Time   `json:"approvedAt"`
	LastTransactionKey string       `json:"lastTransactionKey"`
	VirtualAccount     *struct{}    `json:"virtualAccount"`
	Cancels            []tossCancel `json:"cancels,omitempty"`
	Failure            *Problem     `json:"failure"`
}

type tossCancel struct {
	TransactionKey string    `json:"transactionKey"`
	Amount         int64     `json:"cancelAmount"`
	Reason         string    `json:"cancelReason"`
	Status         string    `json:"cancelStatus"`
	At             time.Time `json:"canceledAt"`
}

var tossDecline = Problem{"REJECT_CARD_PAYMENT", "The card was declined."}

func tossPaymentOf(p *Payment) tossPayment {
	view := tossPayment{
		PaymentKey: p.ID(), OrderID: p.Reference, OrderName: p.OrderID, Currency: "KRW", TotalAmount: p.Amount,
		BalanceAmount: p.Amount - p.sum(Refunded), LastTransactionKey: p.CaptureID(),
		Status: map[Status]string{Created: "IN_PROGRESS", Pending: "WAITING_FOR_DEPOSIT", Captured: "DONE", Declined: "ABORTED", Voided: "CANCELED"}[p.Status],
	}
	if p.Method == MethodBankDebit {
		view.VirtualAccount = &struct{}{}
	}
	if p.Status == Declined {
		view.Failure = &tossDecline
	}
	if p.Captured > 0 {
		view.ApprovedAt = new(p.createdAt().In(seoul))
	}
	for _, part := range p.Parts {
		if part.IsRefund() {
			view.Cancels = append(view.Cancels, tossCancelOf(part, *view.ApprovedAt))
			view.Status, view.LastTransactionKey = "PARTIAL_CANCELED", part.ID
		}
	}
	if len(view.Cancels) == 1 && view.BalanceAmount == 0 { // After several it stays partial, even at zero.
		view.Status = "CANCELED"
	}
	return view
}

func tossCancelOf(part Part, at time.Time) tossCancel {
	return tossCancel{part.ID, part.Amount, part.Operation, map[PartStatus]string{Refunded: "DONE", RefundFailed: "ABORTED"}[part.Status], at}
}

func (s *Sandbox) routeToss(mux *http.ServeMux) {
	unauthorized := tossProblem(http.StatusUnauthorized, "UNAUTHORIZED_KEY", "The secret key is not valid.")
	hasKey := func(r *http.Request) bool {
		secret, _, _ := r.BasicAuth()
		return strings.HasPrefix(secret, "test_")
	}
	get := s.read(&tossDialect, func(t *tx, r *http.Request) reply {
		p := t.findIn(Toss, r.PathValue("name"))
		// By its order, a payment is found only once it is approved.
		if p == nil || r.PathValue("name") == p.Reference && (p.Status == Created || p.Status == Declined) {
			return tossRefusal(ErrNotFound)
		}
		return answer(http.StatusOK, tossPaymentOf(p))
	})
	for pattern, handler := range map[string]http.HandlerFunc{
		"POST /v1/payments/confirm":       s.tossPost(CallAuthorize, tossConfirm),
		"POST /v1/billing/{method}":       s.tossPost(CallAuthorize, tossBill),
		"POST /v1/payments/{name}/cancel": s.tossPost(CallRefund, tossCancelPayment),
		"GET /v1/payments/{name}":         get,
		"GET /v1/payments/orders/{name}":  get,
		"GET /v1/transactions":            s.read(&tossDialect, tossListTransactions),
		"GET /v1/settlements":             s.read(&tossDialect, tossListSettlements),
	} {
		mux.Handle(pattern, guarded(hasKey, unauthorized, handler))
	}
	mux.HandleFunc("GET /toss/window", s.tossWindowPage)
	mux.HandleFunc("POST /toss/window", s.tossWindowPage)
}

func (s *Sandbox) tossPost(kind CallKind, run func(*tx, exchange, tossRequest) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		in, body, err := readJSON[tossRequest](w, r)
		if err != nil {
			tossRefusal(err).write(w)
			return
		}
		secret, _, _ := r.BasicAuth()
		x := exchange{
			kind: kind, subject: r.PathValue("name"), orderID: in.OrderName, method: r.PathValue("method"),
			key: scopedKey("toss "+secret+" "+r.URL.Path, r.Header.Get("Idempotency-Key")), body: body,
		}
		if x.method != "" {
			x.subject = in.OrderID
		} else if kind == CallAuthorize {
			known, _ := s.Payment(in.PaymentKey)
			x.subject, x.method = in.PaymentKey, known.Method
		}
		s.serve(w, r, &tossDialect, x, func(t *tx) reply { return run(t, x, in) })
	}
}

// tossApprove tries p's method. A challenge belongs to the window, so it has been passed.
func tossApprove(t *tx, p *Payment) reply {
	method := p.Method
	if method == Method3DS {
		method = MethodOK
	}
	if err := t.attempt(p, method); err != nil {
		return tossRefusal(err)
	}
	if p.Status == Declined {
		return answer(http.StatusForbidden, tossDecline)
	}
	return answer(http.StatusOK, tossPaymentOf(p))
}

func tossConfirm(t *tx, _ exchange, in tossRequest) reply {
	p := t.findIn(Toss, in.PaymentKey)
	switch {
	case p == nil:
		return tossProblem(http.StatusNotFound, "NOT_FOUND_PAYMENT_SESSION", "The payment's time has run out.")
	case p.Reference != in.OrderID || p.Amount != in.Amount:
		return tossProblem(http.StatusForbidden, "FORBIDDEN_REQUEST", "The order or amount is not the window's.")
	}
	return tossApprove(t, p)
}

func tossBill(t *tx, x exchange, in tossRequest) reply {
	if in.CustomerKey == "" || in.OrderName == "" {
		return tossRefusal(errTossRequest)
	}
	p, err := t.tossOpen(in, x.method)
	if err != nil {
		return tossRefusal(err)
	}
	return tossApprove(t, p)
}

// tossOpen makes a payment, unless its order has an approved one.
func (t *tx) tossOpen(in tossRequest, method string) (*Payment, error) {
	if earlier := t.findIn(Toss, in.OrderID); earlier != nil && earlier.Status != Created && earlier.Status != Declined {
		return nil, ErrState
	}
	if !tossOrderID.MatchString(in.OrderID) || in.Amount <= 0 {
		return nil, errTossRequest
	}
	if err := checkMethod(method); err != nil {
		return nil, err
	}
	p := &Payment{Face: Toss, Reference: in.OrderID, OrderID: in.OrderName, Amount: in.Amount, Currency: "KRW", Method: method}
	return p, t.create(p)
}

func tossCancelPayment(t *tx, x exchange, in tossRequest) reply {
	p := t.findIn(Toss, x.subject)
	var err error
	switch {
	case p == nil:
		err = ErrNotFound
	case in.CancelReason == "":
		err = errTossRequest
	case p.Status == Pending:
		p.Status = Voided
		t.note(p, eventClose, 0, 0)
	case p.refundable() == 0:
		return tossProblem(http.StatusBadRequest, "ALREADY_CANCELED_PAYMENT", "Nothing is left to cancel.")
	case in.CancelAmount == 0:
		_, err = t.refund(p, p.refundable(), in.CancelReason)
	default:
		_, err = t.refund(p, in.CancelAmount, in.CancelReason)
	}
	if err != nil {
		return tossRefusal(err)
	}
	return answer(http.StatusOK, tossPaymentOf(p))
}

// TossWindow is the buyer finishing Toss's window. It returns the paymentKey that the browser brings back.
func (s *Sandbox) TossWindow(orderID, orderName string, amount int64, method string) (paymentKey string, err error) {
	err = s.update(func(t *tx) error {
		p, err := t.tossOpen(tossRequest{OrderID: orderID, OrderName: orderName, Amount: amount}, method)
		if err == nil {
			paymentKey = p.ID()
		}
		return err
	})
	return paymentKey, err
}

func (s *Sandbox) tossWindowPage(w http.ResponseWriter, r *http.Request) {
	amount, _ := strconv.ParseInt(r.FormValue("amount"), 10, 64) // The rules refuse 0.
	if r.Method == http.MethodGet {
		writePage(w, pageData{r.FormValue("orderName"), money.Money{Amount: amount, Currency: "KRW"}, Created})
		return
	}
	paymentKey, err := s.TossWindow(r.FormValue("orderId"), r.FormValue("orderName"), amount, r.FormValue("method"))
	if err != nil {
		tossRefusal(err).write(w)
		return
	}
	result := url.Values{"paymentKey": {paymentKey}, "orderId": {r.FormValue("orderId")}, "amount": {r.FormValue("amount")}}
	if !redirect(w, r, r.FormValue("successUrl"), result) {
		answer(http.StatusOK, map[string]string{"paymentKey": paymentKey}).write(w)
	}
}

// tossEntry is an element of either list.
type tossEntry struct {
	MID            string      `json:"mId"`
	TransactionKey string      `json:"transactionKey"`
	PaymentKey     string      `json:"paymentKey"`
	OrderID        string      `json:"orderId"`
	Currency       string      `json:"currency"`
	Amount         int64       `json:"amount"`
	Status         string      `json:"status,omitzero"`
	TransactionAt  time.Time   `json:"transactionAt,omitzero"`
	PayOutAmount   *int64      `json:"payOutAmount,omitzero"`
	ApprovedAt     time.Time   `json:"approvedAt,omitzero"`
	SoldDate       string      `json:"soldDate,omitzero"`
	PaidOutDate    string      `json:"paidOutDate,omitzero"`
	Cancel         *tossCancel `json:"cancel,omitzero"`
}

// tossMovements lists the captures and refunds whose time in Seoul, spelled by layout, lies within the request's.
func tossMovements(t *tx, r *http.Request, layout string) []Movement {
	return slices.DeleteFunc(t.settled(Toss), func(m Movement) bool {
		at := m.At.In(seoul).Format(layout)
		return m.Kind != MoveCapture && m.Kind != MoveRefund || at < r.URL.Query().Get("startDate") || at > r.URL.Query().Get("endDate")
	})
}

func tossEntryOf(m Movement) tossEntry {
	return tossEntry{MID: "sandbox", TransactionKey: m.ID, PaymentKey: m.PaymentID, OrderID: m.Reference, Currency: "KRW", Amount: m.Gross()}
}

func tossListTransactions(t *tx, r *http.Request) reply {
	page, _ := after(tossMovements(t, r, "2006-01-02T15:04:05"), r.URL.Query().Get("startingAfter"), func(m Movement) string { return m.ID }, number(r, "limit", 100))
	var entries []tossEntry
	for _, m := range page {
		entry := tossEntryOf(m)
		entry.Amount, entry.TransactionAt = m.Money.Amount, m.At.In(seoul)
		entry.Status = map[MovementKind]string{MoveCapture: "DONE", MoveRefund: "PARTIAL_CANCELED"}[m.Kind]
		entries = append(entries, entry)
	}
	return answer(http.StatusOK, entries)
}

func tossListSettlements(t *tx, r *http.Request) reply {
	size := min(number(r, "size", 100), 5000)
	var entries []tossEntry
	for i, m := range tossMovements(t, r, time.DateOnly) {
		if i/size+1 != number(r, "page", 1) {
			continue
		}
		entry, at := tossEntryOf(m), m.At.In(seoul).Truncate(time.Second)
		entry.PayOutAmount, entry.ApprovedAt = new(m.Gross()-m.Fee), at
		entry.SoldDate, entry.PaidOutDate = at.Format(time.DateOnly), at.AddDate(0, 0, 2).Format(time.DateOnly)
		if m.Kind == MoveRefund {
			entry.Cancel = new(tossCancelOf(Part{ID: m.ID, Status: Refunded, Amount: m.Money.Amount, Operation: m.Operation}, at))
		}
		entries = append(entries, entry)
	}
	return answer(http.StatusOK, entries)
}

// tossWebhook is unsigned, and says nothing of disputes.
func tossWebhook(_ Endpoint, n notice) (Webhook, error) {
	if n.Kind == eventAuthorize || n.Part > 0 && !n.part().IsRefund() {
		return Webhook{}, nil
	}
	return Webhook{Body: encode(struct {
		Type      string      `json:"eventType"`
		CreatedAt string      `json:"createdAt"`
		Data      tossPayment `json:"data"`
	}{"PAYMENT_STATUS_CHANGED", n.at.In(seoul).Format("2006-01-02T15:04:05.000000"), tossPaymentOf(n.payment)})}, nil
}
