package processor_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor/wire"
	"github.com/semel/semel/internal/sandbox"
)

func canned(t *testing.T, status int, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && strings.Contains(body, "CARD_TOKEN_USED") {
			_, _ = io.WriteString(w, "{}")
			return
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestHowRepliesToAChargeAreClassified(t *testing.T) {
	const declined = payment.Answered
	stripe := func(kind, code string) string {
		return fmt.Sprintf(`{"error":{"type":%q,"code":%q,"message":"m"}}`, kind, code)
	}
	toss := func(code string) string { return fmt.Sprintf(`{"code":%q,"message":"m"}`, code) }
	adyen := func(code string) string { return fmt.Sprintf(`{"errorCode":%q,"message":"m"}`, code) }
	square := func(category, code string) string {
		return fmt.Sprintf(`{"errors":[{"category":%q,"code":%q}]}`, category, code)
	}
	type row struct {
		kind   string
		status int
		body   string
		want   payment.Verdict
	}
	rows := []row{
		{"stripe", 402, stripe("card_error", "card_declined"), declined},
		{"stripe", 400, stripe("invalid_request_error", "parameter_missing"), payment.Rejected},
		{"stripe", 400, stripe("idempotency_error", ""), payment.Unknown},
		{"stripe", 400, stripe("invalid_request_error", "payment_intent_unexpected_state"), payment.Unknown},
		{"stripe", 409, stripe("invalid_request_error", "idempotency_key_in_use"), payment.Unknown},
		{"stripe", 424, stripe("api_error", ""), payment.Unknown},
		{"stripe", 403, stripe("invalid_request_error", ""), payment.NotExecuted},
		{"toss", 403, toss("REJECT_CARD_PAYMENT"), declined},
		{"toss", 400, toss("INVALID_STOPPED_CARD"), declined},
		{"toss", 400, toss("PROVIDER_ERROR"), payment.Unknown},
		{"toss", 400, toss("CARD_PROCESSING_ERROR"), payment.Unknown},
		{"toss", 400, toss("ALREADY_PROCESSED_PAYMENT"), payment.Unknown},
		{"toss", 400, toss("A_NEW_CODE"), payment.Unknown},
		{"toss", 409, toss("IDEMPOTENT_REQUEST_PROCESSING"), payment.Unknown},
		{"toss", 403, toss("FORBIDDEN_CONSECUTIVE_REQUEST"), payment.NotExecuted},
		{"toss", 400, toss("INVALID_API_KEY"), payment.NotExecuted},
		{"toss", 404, toss("NOT_FOUND_PAYMENT_SESSION"), payment.Rejected},
		{"adyen", 200, `{"resultCode":"Refused","refusalReason":"Expired Card"}`, declined},
		{"adyen", 200, `{"resultCode":"Error"}`, declined},
		{"adyen", 200, `{"resultCode":"PartiallyAuthorised","pspReference":"p"}`, payment.Unknown},
		{"adyen", 422, adyen("704"), payment.Unknown},
		{"adyen", 409, adyen("704"), payment.Unknown},
		{"adyen", 503, adyen("703"), payment.NotExecuted},
		{"adyen", 422, adyen("130"), payment.Rejected},
		{"square", 400, square("PAYMENT_METHOD_ERROR", "CVV_FAILURE"), declined},
		{"square", 400, square("PAYMENT_METHOD_ERROR", "TEMPORARY_ERROR"), payment.Unknown},
		{"square", 400, square("INVALID_REQUEST_ERROR", "IDEMPOTENCY_KEY_REUSED"), payment.Unknown},
		{"square", 400, square("INVALID_REQUEST_ERROR", "CARD_TOKEN_USED"), payment.Unknown},
		{"square", 400, square("INVALID_REQUEST_ERROR", "VALUE_TOO_LOW"), payment.Rejected},
		{"square", 403, square("AUTHENTICATION_ERROR", "INSUFFICIENT_SCOPES"), payment.NotExecuted},
	}
	for _, v := range vendors {
		rows = append(rows, row{v.kind, 200, `{}`, payment.Unknown}, row{v.kind, 200, `<html>`, payment.Unknown}, row{v.kind, 400, `<html>`, payment.Unknown},
			row{v.kind, 500, `{}`, payment.Unknown}, row{v.kind, 401, `{}`, payment.NotExecuted}, row{v.kind, 429, `{}`, payment.NotExecuted})
	}
	for _, r := range rows {
		v := vendorOf(r.kind)
		call := v.call(payment.Charge, "order", "token")
		call.Step, call.ProcessorReference = 1, "theirs"
		outcome := v.adapter(t, canned(t, r.status, r.body)).Send(t.Context(), call)
		require.Equal(t, r.want, outcome.Verdict, r)
		if r.want == declined {
			require.Equal(t, payment.FactDeclined, lastFact(t, outcome).Kind, r)
		}
	}
}

func TestASpentSquareTokenIsADeclineOnceTheListHasCaughtUp(t *testing.T) {
	v := vendorOf("square")
	call := v.call(payment.Charge, "order", "token")
	call.Since = time.Now().Add(-time.Hour)
	adapter := v.adapter(t, canned(t, 400, `{"errors":[{"category":"INVALID_REQUEST_ERROR","code":"CARD_TOKEN_USED"}]}`))
	require.Equal(t, payment.FactDeclined, lastFact(t, adapter.Send(t.Context(), call)).Kind)
}

func TestABusySquareAccountsPaymentIsFoundAmongThousands(t *testing.T) {
	v := vendorOf("square")
	adapter := v.adapter(t, newTap(t).url)
	crowd := func(name string, amount int64) {
		for n := range 1100 {
			other := v.call(payment.Charge, fmt.Sprint(name, n), sandbox.MethodOK)
			other.Money.Amount = amount
			open(t, adapter, other)
		}
	}
	late := v.call(payment.Charge, "order", sandbox.MethodOK)
	crowd("earlier", late.Money.Amount)
	// As if our clock were ahead by as much as the first search allows.
	late.Since = time.Now().Add(2 * time.Second)
	crowd("meanwhile", late.Money.Amount+1)
	open(t, adapter, new(*late))
	require.Equal(t, payment.FactCaptured, lastFact(t, adapter.LookUp(t.Context(), late)).Kind)
}

func TestAdyenDetailsOfAnotherPaymentPayForNothing(t *testing.T) {
	box, v := newTap(t), vendorOf("adyen")
	adapter, other, call := v.adapter(t, box.url), v.call(payment.Charge, "other", sandbox.MethodOK), v.call(payment.Charge, "order", "")
	open(t, adapter, other)
	call.Step, call.Instrument.Details = 1, wire.JSON(map[string]string{"redirectResult": other.ProcessorReference})
	require.Equal(t, payment.Rejected, adapter.Send(t.Context(), call).Verdict)
}
