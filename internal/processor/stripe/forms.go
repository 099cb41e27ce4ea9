package stripe

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

// Our names in an object's metadata.
const (
	referenceKey = "semel_reference"
	operationKey = "semel_operation"
	orderKey     = "order_id"
)

var decimals = wire.Decimals{"ISK": 2, "MGA": 0, "UGX": 2}

var (
	reservedOptions = []string{
		"amount", "amount_to_confirm", "currency", "capture_method", "confirm", "confirmation_method", "payment_method", "expand",
	}
	// reservedLeaves are refused at any depth.
	reservedLeaves = []string{
		"capture_method", "request_multicapture", "request_overcapture", "request_partial_authorization", referenceKey, operationKey,
	}
	// confirmOptions are those that Stripe takes only when confirming.
	confirmOptions = []string{"off_session", "mandate", "mandate_data", "error_on_requires_action", "use_stripe_sdk", "return_url"}
)

func amountText(m money.Money) string { return strconv.FormatInt(decimals.Theirs(m), 10) }

func (a *adapter) Check(call *payment.Call) error {
	if call.Money.Currency == "UGX" {
		return &processor.UnsupportedError{Field: "currency", Reason: "Stripe documents UGX both with and without decimals, so an amount could be wrong by a factor of 100"}
	}
	if err := decimals.Check(call.Money); err != nil {
		return err
	}
	options := wire.ObjectOf(call.Instrument.Options)
	if err := options.Refuse("processor_options", reservedOptions...); err != nil {
		return err
	}
	for name := range options {
		if strings.ContainsAny(name, "[]") {
			return &processor.UnsupportedError{Field: "processor_options." + name, Reason: "write nested fields as JSON objects"}
		}
	}
	for name := range optionsForm(options, func(string) bool { return true }) {
		path := strings.FieldsFunc(name, func(r rune) bool { return r == '[' || r == ']' })
		if name == "metadata["+orderKey+"]" || name == "metadata" || slices.ContainsFunc(path, func(part string) bool { return slices.Contains(reservedLeaves, part) }) {
			return wire.Reserved("processor_options." + strings.Join(path, "."))
		}
	}
	return nil
}

func optionsForm(options wire.Object, keep func(name string) bool) url.Values {
	form := url.Values{}
	for name, value := range options {
		if keep(name) {
			flatten(form, name, value)
		}
	}
	return form
}

// flatten writes JSON in Stripe's bracket notation.
func flatten(form url.Values, name string, value jsontext.Value) {
	switch value.Kind() {
	case '{':
		for member, inner := range wire.ObjectOf(value) {
			flatten(form, name+"["+member+"]", inner)
		}
	case '[':
		var items []jsontext.Value
		_ = json.Unmarshal(value, &items) // It is part of a valid object.
		for i, item := range items {
			flatten(form, name+"["+strconv.Itoa(i)+"]", item)
		}
	case '"':
		text, _ := jsontext.AppendUnquote(nil, value)
		form.Set(name, string(text))
	case 'n':
	default:
		form.Set(name, string(value))
	}
}

func setDefault(form url.Values, name, value string) {
	if value != "" && !form.Has(name) {
		form.Set(name, value)
	}
}

func createForm(call *payment.Call) url.Values {
	options := wire.ObjectOf(call.Instrument.Options)
	form := optionsForm(options, func(name string) bool { return !slices.Contains(confirmOptions, name) })
	form.Set("amount", amountText(call.Money))
	form.Set("currency", strings.ToLower(string(call.Money.Currency)))
	form.Set("capture_method", "automatic")
	if call.Kind == payment.Authorize {
		form.Set("capture_method", "manual")
	}
	form.Set("metadata["+referenceKey+"]", call.Reference)
	form.Set("metadata["+orderKey+"]", call.OrderID)
	setDefault(form, "description", call.Description)
	setDefault(form, "payment_method", call.Instrument.Method)

	// Stripe refuses to confirm without a return URL while any method that redirects is allowed.
	decided := slices.ContainsFunc([]string{"return_url", "automatic_payment_methods", "payment_method_types"},
		func(name string) bool { return options[name] != nil })
	if call.Instrument.Method != "" && call.Instrument.ReturnURL == "" && !decided {
		form.Set("automatic_payment_methods[enabled]", "true")
		form.Set("automatic_payment_methods[allow_redirects]", "never")
	}
	return form
}

func confirmForm(call *payment.Call) url.Values {
	form := optionsForm(wire.ObjectOf(call.Instrument.Options), func(name string) bool { return slices.Contains(confirmOptions, name) })
	setDefault(form, "return_url", call.Instrument.ReturnURL)
	switch method := call.Instrument.Method; {
	case !call.Instrument.Chosen:
	case strings.HasPrefix(method, "ctoken_"):
		form.Set("confirmation_token", method)
	default:
		form.Set("payment_method", method)
	}
	if call.Kind == payment.Authorize {
		form.Set("expand[]", "latest_charge") // It says when the hold lapses.
	}
	return form
}
