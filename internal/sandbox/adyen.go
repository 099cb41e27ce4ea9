package sandbox

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/semel/semel/internal/money"
)

var (
	adyenUnits = units{"CLP": 2, "ISK": 2, "IDR": -2, "CVE": -2}

	errAdyenField = errors.New("a required field is missing")
)

// Adyen ignores the body of a request whose key it knows.
var adyenDialect = dialect{
	inUse:     adyenProblem(http.StatusUnprocessableEntity, "704", "request already processed or in progress"),
	throttled: adyenProblem(http.StatusTooManyRequests, "000", "Too many requests"),
	broken:    adyenProblem(http.StatusInternalServerError, "903", "Internal error"),
	stores:    func(status int) bool { return status < http.StatusBadRequest },
}

func adyenProblem(status int, code, message string) reply {
	return answer(status, struct {
		Status  int    `json:"status"`
		Code    string `json:"errorCode"`
		Message string `json:"message"`
	}{status, code, message})
}

func adyenRefusal(err error) reply {
	code := "702"
	switch {
	case errors.Is(err, ErrNotFound):
		code = "167"
	case errors.Is(err, errMethod):
		code = "800"
	}
	return adyenProblem(http.StatusUnprocessableEntity, code, err.Error())
}

type adyenAmount struct {
	Currency money.Currency `json:"currency"`
	Value    int64          `json:"value"`
}

func adyenAmountOf(p *Payment, amount int64) adyenAmount {
	return adyenAmount{p.Currency, adyenUnits.fromISO(amount, p.Currency)}
}

func (a adyenAmount) iso() int64 { return adyenUnits.toISO(a.Value, a.Currency) }

type adyenRequest struct {
	MerchantAccount  string      `json:"merchantAccount"`
	Reference        string      `json:"reference"`
	OrderReference   string      `json:"merchantOrderReference"`
	PaymentReference string      `json:"paymentReference"`
	Amount           adyenAmount `json:"amount"`
	ReturnURL        string      `json:"returnUrl"`
	PaymentMethod    struct {
		Stored string `json:"storedPaymentMethodId"`
		// Encrypted stands for what Adyen's browser library would have encrypted.
		Encrypted string `json:"encryptedCardNumber"`
	} `json:"paymentMethod"`
	AdditionalData struct {
		ManualCapture string `json:"manualCapture"`
	} `json:"additionalData"`
	Details struct {
		RedirectResult string `json:"redirectResult"`
	} `json:"details"`
}

type adyenResult struct {
	Code          string            `json:"resultCode"`
	PSPReference  string            `json:"pspReference,omitzero"`
	Reference     string            `json:"merchantReference,omitzero"`
	Amount        adyenAmount       `json:"amount,omitzero"`
	RefusalReason string            `json:"refusalReason,omitzero"`
	Action        map[string]string `json:"action,omitempty"`
}

func adyenResultOf(p *Payment, r *http.Request) reply {
	result := adyenResult{Code: "Authorised", PSPReference: p.ID(), Reference: p.Reference}
	switch p.Status {
	case Challenged:
		result = adyenResult{Code: "RedirectShopper", Action: map[string]string{
			"type": "redirect", "method": "GET", "paymentMethodType": "scheme", "url": pageURL(r, p),
		}}
	case Declined:
		result.Code, result.RefusalReason = "Refused", "Not enough balance"
	case Voided:
		result.Code = "Cancelled"
	case Pending:
		result.Code = "Received"
	default:
		result.Amount = adyenAmountOf(p, p.Amount)
	}
	return answer(http.StatusOK, result)
}

type adyenCall struct {
	*tx
	exchange
	in      adyenRequest
	request *http.Request
}

func (s *Sandbox) routeAdyen(mux *http.ServeMux) {
	unauthorized := adyenProblem(http.StatusUnauthorized, "000", "HTTP Status Response - Unauthorized")
	hasKey := func(r *http.Request) bool { return r.Header.Get("X-API-Key") != "" }
	cancel := s.adyenPost(CallVoid, adyenModification("CANCELLATION", func(c adyenCall, p *Payment) (string, error) {
		return p.serial() + "v", c.void(p, c.in.Reference)
	}))
	for path, handler := range map[string]http.HandlerFunc{
		"/payments": s.adyenPost(CallAuthorize, adyenPay),
		"/payments/details": s.adyenPost(CallAuthorize, func(c adyenCall) reply {
			p := c.findIn(Adyen, c.subject)
			if p == nil {
				return adyenRefusal(ErrNotFound)
			}
			return adyenResultOf(p, c.request)
		}),
		"/payments/{name}/captures": s.adyenPost(CallCapture, adyenModification("CAPTURE", func(c adyenCall, p *Payment) (string, error) {
			return p.CaptureID(), c.capture(p, c.in.Amount.iso(), c.in.Reference)
		})),
		"/payments/{name}/refunds": s.adyenPost(CallRefund, adyenModification("REFUND", func(c adyenCall, p *Payment) (string, error) {
			part, err := c.refund(p, c.in.Amount.iso(), c.in.Reference)
			return part.ID, err
		})),
		"/payments/{name}/cancels": cancel,
		"/cancels":                 cancel,
	} {
		mux.Handle("POST /v72"+path, guarded(hasKey, unauthorized, handler))
	}
}

func (s *Sandbox) adyenPost(kind CallKind, run func(adyenCall) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		in, body, err := readJSON[adyenRequest](w, r)
		if err == nil && in.MerchantAccount == "" && in.Details.RedirectResult == "" {
			err = errAdyenField
		}
		if err != nil {
			adyenRefusal(err).write(w)
			return
		}
		x := exchange{
			kind: kind, subject: cmp.Or(r.PathValue("name"), in.Details.RedirectResult, in.PaymentReference, in.Reference),
			orderID: in.OrderReference, method: cmp.Or(in.PaymentMethod.Stored, in.PaymentMethod.Encrypted),
			key: scopedKey("adyen", r.Header.Get("Idempotency-Key")), body: body,
		}
		s.serve(w, r, &adyenDialect, x, func(t *tx) reply { return run(adyenCall{t, x, in, r}) })
	}
}

func adyenPay(c adyenCall) reply {
	if c.in.Reference == "" || c.in.ReturnURL == "" {
		return adyenRefusal(errAdyenField)
	}
	p := &Payment{
		Face: Adyen, Account: c.in.MerchantAccount, Reference: c.in.Reference, OrderID: c.in.OrderReference, Amount: c.in.Amount.iso(),
		Currency: c.in.Amount.Currency, Manual: c.in.AdditionalData.ManualCapture == "true", Method: c.method, ReturnURL: c.in.ReturnURL,
	}
	if err := c.charge(p); err != nil {
		return adyenRefusal(err)
	}
	return adyenResultOf(p, c.request)
}

// adyenModification answers "received" whatever happens. Only the webhook says.
func adyenModification(eventCode string, modify func(adyenCall, *Payment) (id string, err error)) func(adyenCall) reply {
	return func(c adyenCall) reply {
		item := adyenItem{EventCode: eventCode, Account: c.in.MerchantAccount, Reference: c.in.Reference, Amount: c.in.Amount, Success: "false"}
		p, err := c.findIn(Adyen, c.subject), ErrNotFound
		switch {
		case p != nil:
			item.OriginalReference = p.ID()
			item.PSPReference, err = modify(c, p)
		case c.in.PaymentReference == "":
			return adyenRefusal(err)
		}
		if c.in.PaymentReference != "" {
			item.EventCode = "TECHNICAL_CANCEL"
		}
		if err != nil {
			item.PSPReference, item.Reason = strconv.FormatInt(c.now.UnixNano(), 36), err.Error()
			c.tell(Adyen, func(to Endpoint) (Webhook, error) { return item.webhook(to, c.now) })
		}
		return answer(http.StatusCreated, map[string]string{
			"pspReference": item.PSPReference, "paymentPspReference": item.OriginalReference,
			"merchantAccount": item.Account, "reference": item.Reference, "status": "received",
		})
	}
}

type adyenItem struct {
	PSPReference      string            `json:"pspReference"`
	OriginalReference string            `json:"originalReference,omitzero"`
	Account           string            `json:"merchantAccountCode"`
	Reference         string            `json:"merchantReference"`
	Amount            adyenAmount       `json:"amount"`
	EventCode         string            `json:"eventCode"`
	EventDate         time.Time         `json:"eventDate"`
	Success           string            `json:"success"`
	Reason            string            `json:"reason,omitzero"`
	AdditionalData    map[string]string `json:"additionalData"`
}

func (i adyenItem) webhook(to Endpoint, at time.Time) (Webhook, error) {
	key, err := hex.DecodeString(to.Secret)
	signed := fmt.Sprintf("%s:%s:%s:%s:%d:%s:%s:%s", i.PSPReference, i.OriginalReference, i.Account, i.Reference, i.Amount.Value, i.Amount.Currency, i.EventCode, i.Success)
	i.EventDate, i.AdditionalData = at, map[string]string{"hmacSignature": base64.StdEncoding.EncodeToString(sign(key, signed))}
	return Webhook{Body: encode(struct {
		Live  string                 `json:"live"`
		Items []map[string]adyenItem `json:"notificationItems"`
	}{"false", []map[string]adyenItem{{"NotificationRequestItem": i}}})}, err
}

var adyenEventCodes = map[eventKind]string{
	eventAuthorize: "AUTHORISATION", eventDecline: "AUTHORISATION", eventCapture: "CAPTURE", eventReturn: "CAPTURE_FAILED",
	eventVoid: "CANCELLATION", eventClose: "CANCELLATION", eventLapse: "EXPIRE", eventRefund: "REFUND", eventRefundFailed: "REFUND_FAILED",
	eventDisputeOpened: "CHARGEBACK", eventDisputeWon: "CHARGEBACK_REVERSED", eventDisputeLost: "DISPUTE_DEFENSE_PERIOD_ENDED",
}

func adyenWebhook(to Endpoint, n notice) (Webhook, error) {
	p := n.payment
	item := adyenItem{
		PSPReference: p.ID(), Account: p.Account, Reference: p.Reference, Amount: adyenAmountOf(p, cmp.Or(n.Amount, p.Amount)),
		EventCode: adyenEventCodes[n.Kind], Success: "true",
	}
	modifies := func(id, operation string) {
		item.PSPReference, item.OriginalReference, item.Reference = id, p.ID(), cmp.Or(operation, p.Reference)
	}
	switch {
	case item.EventCode == "", n.Kind == eventCapture && !p.Manual:
		return Webhook{}, nil
	case n.Kind == eventDecline:
		item.Success, item.Reason = "false", "Not enough balance"
	case n.Part > 0:
		modifies(n.part().ID, n.part().Operation)
	case n.Kind == eventCapture || n.Kind == eventReturn:
		modifies(p.CaptureID(), p.Operation)
	case n.Kind == eventVoid || n.Kind == eventClose:
		if modifies(p.serial()+"v", p.Operation); item.Reference == p.Reference {
			item.EventCode = "TECHNICAL_CANCEL"
		}
	}
	return item.webhook(to, n.at)
}
