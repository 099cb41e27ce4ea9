//go:build integration

package sdk

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/semel/semel/internal/testnode"
)

const busy = `{"type":"about:blank","title":"Busy","status":%d,"code":%q,"detail":"Try again."}`

// cases are what every client must do.
var cases = map[string]func(s *shop){
	"one charge however the replies are lost": func(s *shop) {
		got := s.do(s.pay("pm_ok"), dropReply, cutReply, dropRequest)
		s.Equal("captured", got.object().Status)
		s.GreaterOrEqual(len(got.attempts), 4)
		s.EqualValues(4, uuid.MustParse(got.attempts[0].key).Version())
		s.effectsAre("authorize 1200", "capture 1200")
	},
	"a gateway's pages are not answers": func(s *shop) {
		got := s.do(s.pay("pm_ok"), replaceReply(502, "<h1>Bad Gateway</h1>"), replaceReply(200, "<h1>Sign in</h1>"))
		s.Equal("captured", got.object().Status)
		s.effectsAre("authorize 1200", "capture 1200")
	},
	"a reply that never comes is asked for again": func(s *shop) {
		pay := s.pay("pm_ok")
		pay.AttemptTimeoutMs = 1000
		s.Equal("captured", s.do(pay, holdReply).object().Status)
		s.effectsAre("authorize 1200", "capture 1200")
	},
	"Retry-After is honoured": func(s *shop) {
		got := s.do(s.pay("pm_ok"),
			refuse(429, fmt.Sprintf(busy, 429, "rate_limited"), "Retry-After", "1"),
			refuse(409, fmt.Sprintf(busy, 409, "idempotency_key_in_flight"), "Retry-After", "1"))
		s.Equal("captured", got.object().Status)
		s.GreaterOrEqual(got.attempts[1].at.Sub(got.attempts[0].at), time.Second)
		s.GreaterOrEqual(got.attempts[2].at.Sub(got.attempts[1].at), time.Second)
	},
	"a Retry-After beyond the timeout ends the call": func(s *shop) {
		for _, later := range []string{"3600", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)} {
			got := s.do(s.pay("pm_ok"), refuse(503, fmt.Sprintf(busy, 503, "overloaded"), "Retry-After", later))
			s.Equal("unsettled", got.Error)
			s.Len(got.attempts, 1)
		}
	},
	"a 202 is waited out": func(s *shop) {
		got := s.do(s.pay("pm_slow"))
		s.Empty(got.Error)
		s.Equal("captured", got.object().Status)
		s.effectsAre("authorize 1200", "capture 1200")
	},
	"a challenge returns at once, and so does a second payment behind it": func(s *shop) {
		got := s.do(s.pay("pm_3ds"))
		s.Empty(got.Error)
		s.Equal("requires_action", got.object().Status)
		s.NotEmpty(got.object().NextAction.URL)

		second := s.do(s.pay("pm_ok"))
		s.Equal("order_in_progress", second.Code)
		s.Equal(got.object().ID, second.object().ID)
	},
	"a payment still pending is not a success": func(s *shop) {
		got := s.do(s.pay("pm_bank_debit"), pass, refuse(503, "", "Retry-After", "3600"))
		s.Equal("unsettled", got.Error)
		s.Equal("processing", got.object().Status)
	},
	"an unsettled call resumes with its key": func(s *shop) {
		pay := s.pay("pm_ok")
		pay.TimeoutMs = 1000
		lost := s.do(pay, slices.Repeat([]fault{dropReply}, 50)...)
		s.Equal("unsettled", lost.Error)

		again := s.pay("pm_ok")
		again.Key = &lost.Key
		got := s.do(again)
		s.Empty(got.Error)
		s.Equal("captured", got.object().Status)
		s.effectsAre("authorize 1200", "capture 1200")
	},
	"a 401 is final only if nothing came before it": func(s *shop) {
		unauthorized := refuse(401, fmt.Sprintf(busy, 401, "unauthorized"))
		s.Equal("api", s.do(s.pay("pm_ok"), unauthorized).Error)
		s.Equal("unsettled", s.do(s.pay("pm_ok"), dropReply, unauthorized).Error)
	},
	"a redirect is not followed": func(s *shop) {
		got := s.do(s.pay("pm_ok"), refuse(301, "", "Location", "/v1/payments"))
		s.Equal([]any{"api", 301}, []any{got.Error, got.Status})
	},
	"a decline is typed and carries the payment": func(s *shop) {
		got := s.do(s.pay("pm_decline"), dropReply)
		s.Equal([]any{"declined", 402, "payment_declined"}, []any{got.Error, got.Status, got.Code})
		s.Equal("failed", got.object().Status)
		s.effectsAre()
	},
	"each call has its own key, and a paid order is final": func(s *shop) {
		first, second := s.do(s.pay("pm_ok")), s.do(s.pay("pm_ok"))
		s.NotEqual(first.attempts[0].key, second.attempts[0].key)
		s.Equal([]any{"api", 409, "order_already_paid"}, []any{second.Error, second.Status, second.Code})
		s.Equal(first.object().ID, second.object().ID)
	},
	"a reused key is refused": func(s *shop) {
		first, second := s.pay("pm_ok"), s.pay("pm_decline")
		first.Key = new(uuid.NewString())
		second.Key = first.Key
		s.Equal(*first.Key, s.do(first).attempts[0].key)
		s.Equal("idempotency_key_reused", s.do(second).Code)
	},
	"a bad key or API key is refused before anything is sent": func(s *shop) {
		empty, broken, pasted := s.pay("pm_ok"), s.pay("pm_ok"), s.pay("pm_ok")
		empty.Key, broken.Key, pasted.APIKey = new(""), new("a\nb"), s.apiKey+"\n"
		for _, pay := range []command{empty, broken, pasted} {
			got := s.do(pay)
			s.Equal("usage", got.Error)
			s.Empty(got.attempts)
		}
	},
	"a capture and a refund each happen once": func(s *shop) {
		pay := s.pay("pm_ok")
		pay.Input["capture"] = "manual"
		id := s.do(pay).object().ID
		s.Equal("captured", s.do(command{Call: "capture_payment", ID: id, Input: fields{}}, dropReply).object().Status)
		s.Equal("succeeded", s.do(command{Call: "create_refund", ID: id, Input: fields{"amount": 300}}, dropReply).object().Status)
		// A zero must reach the server: a refund without an amount would be of everything.
		s.Equal("invalid_request", s.do(command{Call: "create_refund", ID: id, Input: fields{"amount": 0}}).Code)
		s.Equal(300, s.do(command{Call: "get_payment", ID: id}, cutReply).object().AmountRefunded)
		s.effectsAre("authorize 1200", "capture 1200", "refund 300")
	},
	"a hold is released once": func(s *shop) {
		pay := s.pay("pm_ok")
		pay.Input["capture"] = "manual"
		s.Equal("canceled", s.do(command{Call: "cancel_payment", ID: s.do(pay).object().ID}, dropReply).object().Status)
		s.effectsAre("authorize 1200", "void 1200")
	},
	"ids and queries stay text": func(s *shop) {
		s.order += " &limit=0#ü+"
		id := s.do(s.pay("pm_ok")).object().ID
		s.Equal([]string{id}, s.do(command{Call: "list_payments", Input: fields{"order_id": s.order}}).ids())
		s.Equal(404, s.do(command{Call: "get_payment", ID: id + "?x=1"}).Status)
	},
	"lists are read to their end, page by page": func(s *shop) {
		for range 5 {
			s.order = uuid.NewString()
			s.do(s.pay("pm_ok"))
		}
		for _, call := range []string{"list_payments", "list_events"} {
			whole := s.do(command{Call: call, Input: fields{"limit": 1000}})
			paged := s.do(command{Call: call, Input: fields{"limit": 2}}, pass, cutReply)
			s.GreaterOrEqual(len(whole.ids()), 5)
			s.Equal(whole.ids(), paged.ids())
			s.GreaterOrEqual(len(paged.attempts), 4)
		}
	},
	"an empty page does not end a filtered feed": func(s *shop) {
		for range 2 {
			s.order = uuid.NewString()
			s.do(s.pay("pm_ok"))
		}
		list := command{Call: "list_events", Input: fields{"type": []string{"payment.captured", "refund.*"}}}
		events := parse[[]object](s, s.do(list).Value)
		s.Len(events, 2)
		empty := fmt.Sprintf(`{"data":[],"has_more":true,"next":%q}`, events[0].Position)
		s.Equal([]string{events[1].ID}, s.do(list, refuse(200, empty)).ids())
	},
	"a long poll outlasts the timeouts": func(s *shop) {
		got := s.do(command{Call: "list_events", Input: fields{"wait": 4}, TimeoutMs: 3900, AttemptTimeoutMs: 3900})
		s.Empty(got.Error)
		s.Empty(got.ids())
	},
	"a saga is waited for": func(s *shop) {
		steps := []fields{{"name": "pay", "charge": s.pay("pm_slow").Input}}
		s.Equal("completed", s.do(command{Call: "create_saga", Input: fields{"steps": steps}}, dropReply).object().Status)
		s.effectsAre("authorize 1200", "capture 1200")
	},
	"a file is uploaded once": func(s *shop) {
		const statement = ":20:1\n:25:NL00BANK0123456789\n:28C:1\n:60F:C260101EUR0,00\n:61:260102C12,50NTRFNONREF\n:86:Zürich\n:62F:C260102EUR12,50\n"
		got := s.do(command{Call: "import_statement", Payload: statement, Input: fields{}}, dropReply)
		s.Empty(got.Error)
		s.Equal(statement, got.attempts[1].body)
		s.Len(s.do(command{Call: "list_statements", Input: fields{}}).ids(), 1)
	},
	"each item of a list in a query stays apart": func(s *shop) {
		options := fields{"level": "bank", "currency": "EUR", "column": []string{"date=Day", "net=Amount, net"}}
		got := s.do(command{Call: "import_statement", Payload: "Day;Amount, net\n2026-01-02;12.50\n", Input: options})
		s.Empty(got.Error, got.Code)
		s.Equal([]string{got.object().ID}, s.do(command{Call: "list_statements", Input: fields{}}).ids())
	},
	"a webhook from the server is verified, and no other": func(s *shop) {
		deliveries := make(chan command, 100)
		receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			delivery := command{Call: "verify_webhook", Payload: string(body), Headers: map[string]string{}}
			for name := range r.Header {
				delivery.Headers[name] = r.Header.Get(name)
			}
			deliveries <- delivery
		}))
		defer receiver.Close()
		endpoint := fields{"url": receiver.URL, "events": []string{"payment.captured", "refund.succeeded"}}
		secret := s.do(command{Call: "create_webhook_endpoint", Input: endpoint}, dropReply).object().Secret
		s.order += " 주문"
		payment := s.do(s.pay("pm_ok")).object().ID
		refund := s.do(command{Call: "create_refund", ID: payment, Input: fields{}}).object().ID

		var delivery command
		subjects := map[string]bool{}
		for len(subjects) < 2 {
			testnode.Eventually(s.t, "a delivery", func() bool { return len(deliveries) > 0 })
			delivery = <-deliveries
			delivery.Secret = secret
			subjects[s.do(delivery).object().ID] = true
		}
		s.Equal(map[string]bool{payment: true, refund: true}, subjects)

		altered, foreign, unsigned, stale := delivery, delivery, delivery, delivery
		altered.Payload += " "
		foreign.Secret = "whsec_YW5vdGhlciBlbmRwb2ludCdzIHNlY3JldA=="
		unsigned.Headers = nil
		signer, err := standardwebhooks.NewWebhook(secret)
		s.NoError(err)
		then := time.Now().Add(-time.Hour)
		signature, err := signer.Sign("old", then, []byte(stale.Payload))
		s.NoError(err)
		stale.Headers = map[string]string{"Webhook-Id": "old", "Webhook-Timestamp": strconv.FormatInt(then.Unix(), 10), "Webhook-Signature": signature}
		for _, forged := range []command{altered, foreign, unsigned, stale} {
			s.Equal("webhook", s.do(forged).Error)
		}
	},
}
