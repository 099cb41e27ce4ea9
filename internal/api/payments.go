package api

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/store"
)

// Limits on metadata, in characters.
const maxMetadataKey, maxMetadataValue = 40, 500

// CreatePaymentRequest is the body of a new payment.
type CreatePaymentRequest struct {
	OrderID          string            `json:"order_id" minLength:"1" maxLength:"255" doc:"The shop's order. It is charged at most once, whatever the idempotency key."`
	Amount           minorUnits        `json:"amount" doc:"In the currency's minor units: cents, or whole won."`
	Currency         string            `json:"currency" minLength:"3" maxLength:"3" example:"USD" doc:"ISO 4217, in any letter case."`
	PaymentMethod    string            `json:"payment_method,omitzero" maxLength:"8192" example:"pm_ok" doc:"The processor's token or saved method. Without one, the buyer confirms in the browser."`
	Capture          string            `json:"capture,omitzero" enum:"automatic,manual" doc:"automatic, the default, takes the money; manual only holds it."`
	Processor        string            `json:"processor,omitzero" maxLength:"64" doc:"An account's id or kind. Needed only with several real ones."`
	ReturnURL        string            `json:"return_url,omitzero" maxLength:"2048" doc:"Where the buyer returns after a challenge."`
	Description      string            `json:"description,omitzero" maxLength:"1000"`
	Metadata         map[string]string `json:"metadata,omitzero" maxProperties:"50" doc:"Kept with the payment. Keys have up to 40 characters, values up to 500."`
	ProcessorOptions object            `json:"processor_options,omitzero" doc:"Passed to the processor. It cannot override amount, currency, capture or references."`
}

// ConfirmPaymentRequest carries what the buyer chose or the browser brought back.
type ConfirmPaymentRequest struct {
	PaymentMethod string `json:"payment_method,omitzero" maxLength:"8192"`
	Details       object `json:"details,omitzero" doc:"What the processor's browser library or redirect returned."`
}

// AmountRequest is the body of a capture or refund.
type AmountRequest struct {
	Amount minorUnits `json:"amount,omitzero" doc:"In minor units. The default is all that is left."`
}

// EmptyRequest is the body of a request that takes nothing.
type EmptyRequest struct{}

func (s *Server) paymentRoutes() {
	post := func(r route, done int, body reflect.Type) route {
		r.method, r.tag, r.resume = http.MethodPost, "Payments", s.resumeOperation
		r.returns = map[int]reflect.Type{done: body, http.StatusAccepted: body, http.StatusPaymentRequired: nil}
		return r
	}
	view := reflect.TypeFor[payment.View]()
	handle(s, post(route{id: "create-payment", path: "/v1/payments", action: "payment.create", fold: []string{"/currency"},
		summary: "Charge an order, or hold the amount"}, http.StatusCreated, view), s.createPayment)
	handle(s, post(route{id: "confirm-payment", path: "/v1/payments/{id}/confirm", action: "payment.confirm",
		summary: "Carry on after the buyer has acted", detail: "With an empty body it asks the processor whether the buyer has finished."},
		http.StatusOK, view), s.confirmPayment)
	handle(s, post(route{id: "capture-payment", path: "/v1/payments/{id}/capture", action: "payment.capture",
		summary: "Take all or part of a hold, and release the rest"}, http.StatusOK, view), s.amountOperation((*engine.Engine).Capture))
	handle(s, post(route{id: "cancel-payment", path: "/v1/payments/{id}/cancel", action: "payment.cancel",
		summary: "Release a hold, or give up an undecided payment"}, http.StatusOK, view), s.cancelPayment)
	handle(s, post(route{id: "create-refund", path: "/v1/payments/{id}/refunds", action: "payment.refund",
		summary: "Refund all or part of a captured payment"}, http.StatusCreated, reflect.TypeFor[payment.RefundView]()),
		s.amountOperation((*engine.Engine).Refund))

	get(s, route{id: "list-payments", path: "/v1/payments", tag: "Payments", summary: "List payments, newest first"}, s.listPayments)
	get(s, route{id: "get-payment", path: "/v1/payments/{id}", tag: "Payments", summary: "Get a payment"}, s.getPayment)
	get(s, route{id: "list-refunds", path: "/v1/payments/{id}/refunds", tag: "Payments", summary: "List a payment's refunds, newest first"}, s.listRefunds)
	get(s, route{id: "get-refund", path: "/v1/payments/{id}/refunds/{refund_id}", tag: "Payments", summary: "Get a refund"}, s.getRefund)
}

// check finishes the validation that a schema cannot express.
func (r *CreatePaymentRequest) check() (engine.NewPayment, error) {
	currency, err := money.ParseCurrency(r.Currency)
	if err != nil {
		return engine.NewPayment{}, invalid("currency", err.Error())
	}
	// An order's id may be any number: refusing the few that look like cards would lose real orders.
	if slices.Contains([]byte(r.OrderID), 0) {
		return engine.NewPayment{}, checkText("order_id", r.OrderID)
	}
	if r.ReturnURL != "" {
		// Apps return to schemes of their own.
		if target, err := url.Parse(r.ReturnURL); err != nil || slices.Contains([]string{"", "javascript", "data", "vbscript"}, target.Scheme) {
			return engine.NewPayment{}, invalid("return_url", "must be an absolute URL")
		}
	}
	for key, value := range r.Metadata {
		if utf8.RuneCountInString(key) > maxMetadataKey || utf8.RuneCountInString(value) > maxMetadataValue {
			return engine.NewPayment{}, invalid("metadata", "a key may have 40 characters and a value 500")
		}
		if err := checkText("metadata", key, "metadata."+key, value); err != nil {
			return engine.NewPayment{}, err
		}
	}
	if err := checkMethod(r.PaymentMethod); err != nil {
		return engine.NewPayment{}, err
	}
	return engine.NewPayment{
		OrderID: r.OrderID, Money: money.Money{Amount: int64(r.Amount), Currency: currency}, Manual: r.Capture == "manual",
		Processor: r.Processor, Description: r.Description, Metadata: r.Metadata,
		Instrument: payment.Instrument{Method: r.PaymentMethod, ReturnURL: r.ReturnURL, Options: jsontext.Value(r.ProcessorOptions)},
	}, checkText("description", r.Description, "return_url", r.ReturnURL, "processor_options", string(r.ProcessorOptions))
}

func checkMethod(method string) error {
	if pan.Is(method) {
		return invalid("payment_method", "is a card number; send the processor's token instead")
	}
	return checkText("payment_method", method)
}

// fixedForm lists a new payment's fields for call.origin.
func fixedForm(p *engine.NewPayment) []string {
	fields := []string{
		strconv.FormatInt(p.Money.Amount, 10), string(p.Money.Currency), strconv.FormatBool(p.Manual), p.Processor,
		p.Description, p.Instrument.Method, p.Instrument.ReturnURL, string(p.Instrument.Options), strconv.Itoa(len(p.Metadata)),
	}
	if len(p.Metadata) == 0 {
		return fields
	}
	for _, key := range slices.Sorted(maps.Keys(p.Metadata)) {
		fields = append(fields, key, p.Metadata[key])
	}
	return fields
}

func (s *Server) createPayment(ctx context.Context, c *call, in *onlyBody[CreatePaymentRequest]) (reply, error) {
	asked, err := in.Body.check()
	if err != nil {
		return reply{}, err
	}
	return operationReply(s.Engine.Create(ctx, c.engineRequest(fixedForm(&asked)...), asked))
}

func (s *Server) confirmPayment(ctx context.Context, c *call, in *withBody[ConfirmPaymentRequest]) (_ reply, err error) {
	body := in.body()
	if c.subject, err = parseID(id.Payment, in.ID); err == nil {
		err = checkMethod(body.PaymentMethod)
	}
	if err == nil {
		err = checkText("details", string(body.Details))
	}
	if err != nil {
		return reply{}, err
	}
	brought := payment.Instrument{Method: body.PaymentMethod, Details: jsontext.Value(body.Details)}
	return operationReply(s.Engine.Confirm(ctx, c.engineRequest(body.PaymentMethod, string(body.Details)), c.subject, brought))
}

func (s *Server) amountOperation(operate func(*engine.Engine, context.Context, engine.Request, id.ID, int64) (engine.Reply, error)) func(context.Context, *call, *withBody[AmountRequest]) (reply, error) {
	return func(ctx context.Context, c *call, in *withBody[AmountRequest]) (_ reply, err error) {
		if c.subject, err = parseID(id.Payment, in.ID); err != nil {
			return reply{}, err
		}
		amount := int64(in.body().Amount)
		return operationReply(operate(s.Engine, ctx, c.engineRequest(strconv.FormatInt(amount, 10)), c.subject, amount))
	}
}

func (s *Server) cancelPayment(ctx context.Context, c *call, in *withBody[EmptyRequest]) (_ reply, err error) {
	if c.subject, err = parseID(id.Payment, in.ID); err != nil {
		return reply{}, err
	}
	return operationReply(s.Engine.Cancel(ctx, c.engineRequest(), c.subject))
}

func operationReply(r engine.Reply, err error) (answer reply, _ error) {
	if err != nil {
		return reply{}, err
	}
	if r.Payment != nil {
		answer.operation = r.Payment.OperationID(r.Operation)
	}
	if answer.stored = r.Response != nil; answer.stored {
		answer.Response = *r.Response
	} else {
		answer.Response = renderOpen(r.Payment, r.Operation)
	}
	return answer, nil
}

// resumeOperation shows a retry how its operation stands, unless the first request is still waiting for it.
func (s *Server) resumeOperation(ctx context.Context, c *call, operation id.ID) (reply, error) {
	paymentID, number := operation.Parent()
	p, err := s.Store.Payment(ctx, c.merchant.Number, paymentID)
	if err != nil {
		return reply{}, err
	}
	n := int(number)
	if n >= len(p.Operations) || !p.Operations[n].Open() {
		return reply{}, store.ErrClaimLost
	}
	if time.Since(p.Operations[n].Since) < answerWithin && !p.OutOfOurHands(n) && p.Operations[n].Tries == 0 {
		return reply{}, store.ErrClaimLost
	}
	return reply{Response: renderOpen(p, n)}, nil
}

func (s *Server) loadPayment(ctx context.Context, c *call, text string) (*payment.Payment, error) {
	paymentID, err := parseID(id.Payment, text)
	if err != nil {
		return nil, err
	}
	return s.Store.Payment(ctx, c.merchant.Number, paymentID)
}

// show keeps the secrets of a next action from read-only keys, which must not be able to finish a payment.
func (c *call) show(p *payment.Payment) payment.View {
	if c.apiKey.ReadOnly {
		return p.View().WithoutSecrets()
	}
	return p.View()
}

func (s *Server) getPayment(ctx context.Context, c *call, in *PathID) (payment.View, error) {
	p, err := s.loadPayment(ctx, c, in.ID)
	if err != nil {
		return payment.View{}, err
	}
	return c.show(p), nil
}

func (s *Server) listPayments(ctx context.Context, c *call, in *struct {
	Paging
	OrderID string `query:"order_id" maxLength:"255" doc:"Only this order's attempts."`
},
) (list[payment.View], error) {
	window, err := in.window(id.Payment)
	if err != nil {
		return list[payment.View]{}, err
	}
	var order payment.OrderDigest
	if in.OrderID != "" {
		order = payment.DigestOrder(c.merchant.ID, in.OrderID)
	}
	payments, err := s.Store.Payments(ctx, s.Store.Pool, c.merchant.Number, order, window)
	return page(payments, in.Limit, c.show), err
}

func (s *Server) listRefunds(ctx context.Context, c *call, in *struct {
	PathID
	Paging
},
) (list[payment.RefundView], error) {
	p, err := s.loadPayment(ctx, c, in.ID)
	if err == nil {
		_, err = in.window(id.Refund)
	}
	if err != nil {
		return list[payment.RefundView]{}, err
	}
	refunds := slices.DeleteFunc(p.RefundViews(), func(r payment.RefundView) bool {
		return in.After != "" && r.ID >= in.After || r.CreatedAt.Before(in.From) || !in.To.IsZero() && !r.CreatedAt.Before(in.To)
	})
	slices.Reverse(refunds)
	return page(refunds, in.Limit, asIs), nil
}

func (s *Server) getRefund(ctx context.Context, c *call, in *struct {
	PathID
	RefundID string `path:"refund_id"`
},
) (payment.RefundView, error) {
	p, err := s.loadPayment(ctx, c, in.ID)
	if err != nil {
		return payment.RefundView{}, err
	}
	for _, refund := range p.RefundViews() {
		if refund.ID == in.RefundID {
			return refund, nil
		}
	}
	return payment.RefundView{}, store.ErrNotFound
}
