package adyen

import (
	"cmp"
	"context"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

// noReturnURL fills a field that Adyen requires even of a payment with no buyer present.
const noReturnURL = "https://return-url.invalid/"

var (
	reservedOptions = []string{
		"amount", "additionalAmount", "reference", "merchantAccount", "captureDelayHours", "dccQuote", "order", "surcharge",
		"threeDSAuthenticationOnly",
	}
	reservedAdditionalData = []string{"manualCapture", "allowPartialAuth"}
	// browserFields are all that is taken from what Adyen's Drop-in submits, since the buyer controls that.
	browserFields = []string{
		"browserInfo", "origin", "billingAddress", "deliveryAddress", "shopperName", "shopperEmail", "telephoneNumber",
		"dateOfBirth", "socialSecurityNumber", "storePaymentMethod",
	}
)

func (a *adapter) Check(call *payment.Call) error {
	if err := decimals.Check(call.Money); err != nil || !wire.Opens(call) {
		return err
	}
	options, method := wire.ObjectOf(call.Instrument.Options), paymentMethod(call)
	switch {
	case wire.ObjectOf(method)["number"] != nil:
		return &processor.UnsupportedError{Field: "payment_method", Reason: "card numbers must not reach Semel; send Adyen's encrypted fields or a stored method"}
	case method == nil && call.Step == 0 && call.Instrument.ReturnURL == "" && options["returnUrl"] == nil:
		return &processor.UnsupportedError{Field: "return_url", Reason: "Adyen needs it when the buyer chooses a method in the browser"}
	}
	return cmp.Or(
		options.Refuse("processor_options", reservedOptions...),
		wire.ObjectOf(options["additionalData"]).Refuse("processor_options.additionalData", reservedAdditionalData...),
	)
}

// paymentMethod returns Adyen's paymentMethod object, or nil while there is none.
func paymentMethod(call *payment.Call) jsontext.Value {
	if submitted := wire.ObjectOf(call.Instrument.Details)["paymentMethod"]; submitted != nil {
		return submitted
	}
	token, given := call.Instrument.Method, wire.ObjectOf(call.Instrument.Options)["paymentMethod"]
	if token == "" {
		return given
	}
	if object := jsontext.Value(token); object.Kind() == '{' && object.IsValid() {
		return object
	}
	stored := wire.ObjectOf(given)
	stored.Default("type", "scheme")
	stored.Set("storedPaymentMethodId", token)
	return wire.JSON(stored)
}

func (a *adapter) open(ctx context.Context, call *payment.Call) payment.Outcome {
	details, method := wire.ObjectOf(call.Instrument.Details), paymentMethod(call)
	if len(details) > 0 && details["paymentMethod"] == nil {
		return a.finish(ctx, call, details)
	}
	if method == nil {
		data := wire.Object{"amount": wire.JSON(amountOf(call.Money))}
		return wire.Fact(payment.Fact{Kind: payment.FactActionRequired, Action: &payment.Action{Type: "adyen_choose", Data: wire.JSON(data)}})
	}
	request := wire.ObjectOf(call.Instrument.Options)
	for _, name := range browserFields {
		if request[name] == nil && details[name] != nil {
			request[name] = details[name]
		}
	}
	request["amount"], request["paymentMethod"] = wire.JSON(amountOf(call.Money)), method
	request.Set("merchantAccount", a.merchantAccount)
	request.Set("reference", call.Reference)
	request.Default("merchantOrderReference", call.OrderID)
	request.Default("returnUrl", cmp.Or(call.Instrument.ReturnURL, noReturnURL))
	// Either overrules the capture delay that is set on the merchant account.
	if call.Kind == payment.Authorize {
		additional := wire.ObjectOf(request["additionalData"])
		additional.Set("manualCapture", "true")
		request["additionalData"] = wire.JSON(additional)
	} else {
		request["captureDelayHours"] = wire.JSON(0)
	}
	return outcomeOf(call, wire.PostJSON(ctx, a.Client, "/payments", wire.AttemptKey(call), request))
}

// finish passes on what the browser brought back from an action.
func (a *adapter) finish(ctx context.Context, call *payment.Call, brought wire.Object) payment.Outcome {
	request := wire.Object{"details": brought["details"]}
	if data := brought["paymentData"]; data != nil {
		request["paymentData"] = data
		delete(brought, "paymentData")
	}
	if request["details"] == nil {
		request["details"] = wire.JSON(brought)
	}
	outcome := outcomeOf(call, wire.PostJSON(ctx, a.Client, "/payments/details", call.Key("details"), request))
	if reference := outcome.Evidence.Reference; reference != "" && reference != call.Reference {
		return wire.Rejected("invalid_details", "The details belong to another payment.")
	}
	return outcome
}

func outcomeOf(call *payment.Call, reply wire.Reply) payment.Outcome {
	result, ok := wire.Decode[struct {
		Code          string         `json:"resultCode"`
		PSPReference  string         `json:"pspReference"`
		Reference     string         `json:"merchantReference"`
		Amount        amount         `json:"amount"`
		RefusalReason string         `json:"refusalReason"`
		Action        jsontext.Value `json:"action"`
	}](reply)
	if !ok || !reply.OK() {
		return refusal(reply)
	}
	var fact payment.Fact
	switch {
	case result.Code == "Authorised" && result.PSPReference != "":
		fact = payment.Fact{Kind: payment.FactAuthorized, Money: cmp.Or(result.Amount.money(), call.Money), ID: result.PSPReference}
		if call.Kind == payment.Charge {
			fact.Kind = payment.FactCaptured // Adyen sends no event for an automatic capture.
		}
	case result.Code == "Refused" || result.Code == "Error" || result.Code == "Cancelled":
		fact = payment.Fact{Kind: payment.FactDeclined, Failure: failure(cmp.Or(result.RefusalReason, result.Code))}
	case result.Action.Kind() == '{':
		action := &payment.Action{Type: "adyen_action", Data: result.Action}
		if theirs := wire.ObjectOf(result.Action); theirs.Text("type") == "redirect" && theirs.Text("method") != "POST" {
			action.URL = theirs.Text("url")
		}
		// The payment's own reference comes with its result.
		fact, result.PSPReference = payment.Fact{Kind: payment.FactActionRequired, Action: action}, ""
	case result.Code == "Pending" || result.Code == "Received":
		fact.Kind = payment.FactPending
	default:
		return reply.Undecided(result.Code)
	}
	return wire.Answered(payment.Evidence{Reference: result.Reference, ProcessorReference: result.PSPReference, Facts: []payment.Fact{fact}})
}

// failure makes a code out of Adyen's reason, such as "Not enough balance".
func failure(reason string) *payment.Failure {
	reason = wire.Clip(cmp.Or(reason, "Refused"), 200)
	return &payment.Failure{Code: wire.Clip(strings.Join(strings.Fields(strings.ToLower(reason)), "_"), 64), Message: reason}
}
