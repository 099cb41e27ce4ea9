package testnode

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
)

// Client sends single requests, and hides nothing about them.
type Client struct {
	T           testing.TB
	URL, APIKey string
}

// Response is a whole response. Its Status is 0 if none came.
type Response struct {
	t      testing.TB
	Status int
	Header http.Header
	Body   string
}

// Without keep-alives, Go never resends a request by itself.
var httpClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}

// As returns a client with another API key.
func (c Client) As(apiKey string) Client {
	c.APIKey = apiKey
	return c
}

// Do sends a request. It is safe to call from any goroutine.
func (c Client) Do(method, path, key, body string) Response {
	request, err := http.NewRequest(method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return Response{t: c.T, Body: err.Error()}
	}
	request.Header.Set("Authorization", "Bearer "+c.APIKey)
	if key != "" {
		request.Header.Set("Idempotency-Key", key)
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return Response{t: c.T, Body: err.Error()}
	}
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	if err != nil {
		return Response{t: c.T, Body: err.Error()}
	}
	return Response{c.T, response.StatusCode, response.Header, string(read)}
}

// Get sends a GET.
func (c Client) Get(path string) Response { return c.Do(http.MethodGet, path, "", "") }

// Post sends a POST under an idempotency key.
func (c Client) Post(path, key, body string) Response { return c.Do(http.MethodPost, path, key, body) }

// Settle repeats a POST, as a client should, until its answer is final.
func (c Client) Settle(path, key, body string) (response Response) {
	c.T.Helper()
	Eventually(c.T, "POST "+path+" is answered for good", func() bool {
		response = c.Post(path, key, body)
		return response.Status != 0 && response.Header.Get("Retry-After") == ""
	})
	return response
}

// PaymentBody asks for 1000 USD cents. more adds members, such as `"capture":"manual"`.
func PaymentBody(orderID, method string, more ...string) string {
	if method != "" {
		more = append(more, fmt.Sprintf(`"payment_method":%q`, method))
	}
	return "{" + strings.Join(append(more, fmt.Sprintf(`"order_id":%q,"amount":1000,"currency":"usd"`, orderID)), ",") + "}"
}

// Pay settles a payment for an order, under the order's id as its key, and expects 201.
func (c Client) Pay(orderID, method string, more ...string) payment.View {
	c.T.Helper()
	return c.Settle("/v1/payments", orderID, PaymentBody(orderID, method, more...)).Expect(http.StatusCreated).Payment()
}

// AwaitStatus waits until a payment has a status.
func (c Client) AwaitStatus(paymentID string, status payment.Status) (view payment.View) {
	c.T.Helper()
	Eventually(c.T, paymentID+" is "+string(status), func() bool {
		response := c.Get("/v1/payments/" + paymentID)
		if response.Status == http.StatusOK {
			view = response.Payment()
		}
		return view.Status == status
	})
	return view
}

// EventTypes lists the types of a subject's events, in order.
func (c Client) EventTypes(subject string) (types []string) {
	c.T.Helper()
	for _, event := range Decode[struct {
		Data []struct{ Type string }
	}](c.Get("/v1/events?limit=1000&subject=" + subject).Expect(http.StatusOK)).Data {
		types = append(types, event.Type)
	}
	return types
}

// Expect fails the test unless the response has this status.
func (r Response) Expect(status int) Response {
	r.t.Helper()
	require.Equal(r.t, status, r.Status, r.Body)
	return r
}

// ExpectProblem fails the test unless the response is this problem.
func (r Response) ExpectProblem(status int, code string) Response {
	r.t.Helper()
	require.Equal(r.t, code, Decode[struct{ Code string }](r.Expect(status)).Code, r.Body)
	return r
}

// Replayed reports whether the response says that it is a replay.
func (r Response) Replayed() bool { return r.Header.Get("Idempotent-Replayed") == "true" }

// Payment reads the payment that the response is, or that its problem is about.
func (r Response) Payment() payment.View {
	r.t.Helper()
	if r.Status >= http.StatusBadRequest {
		return Decode[struct{ Payment payment.View }](r).Payment
	}
	return Decode[payment.View](r)
}

// Decode reads a JSON body, matching names whatever their case.
func Decode[Body any](r Response) (body Body) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.Body), &body, json.MatchCaseInsensitiveNames(true)), r.Body)
	return body
}
