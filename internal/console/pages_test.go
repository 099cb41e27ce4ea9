package console_test

import (
	"cmp"
	"mime/multipart"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/insight"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/operators"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
)

// upload returns a function that sends one statement form, as often as it is called.
func (v visitor) upload(page, name, content string) func() shown {
	var body strings.Builder
	form := multipart.NewWriter(&body)
	hidden, _ := url.ParseQuery(v.get(page).form())
	for field := range hidden {
		require.NoError(v.t, form.WriteField(field, hidden.Get(field)))
	}
	file, _ := form.CreateFormFile("file", name)
	_, _ = file.Write([]byte(content))
	require.NoError(v.t, form.Close())
	return func() shown { return v.post(page+"/upload", body.String(), "Content-Type", form.FormDataContentType()) }
}

// clicks sends a form several times at once, and returns the one notice that they all get.
func clicks(t *testing.T, send func() shown) string {
	notices := make([]string, 4)
	var all sync.WaitGroup
	for n := range notices {
		all.Go(func() { notices[n] = send().notice() })
	}
	all.Wait()
	for _, notice := range notices {
		require.Equal(t, notices[0], notice)
	}
	return notices[0]
}

func TestEveryPageKeepsUsersTextAsTextAndShowsNoSecret(t *testing.T) {
	const markup = `<img src=x onerror=alert(1)>`
	w := newWorld(t)
	_, _, err := w.Store.CreateMerchant(t.Context(), store.System, markup, true)
	require.NoError(t, err)
	w.endpoint("/broken?token=a-private-token")
	w.node.Settle("/v1/payments", "<img/src=x>", testnode.PaymentBody(markup, sandbox.MethodOK,
		`"description":"`+markup+`"`, `"metadata":{"<img>":"`+markup+`"}`)).Expect(http.StatusCreated)
	waiting := w.node.Post("/v1/payments", "waiting", testnode.PaymentBody("waiting", "")).Payment()
	waiting = w.node.AwaitStatus(waiting.ID, payment.StatusRequiresAction)
	secret := cmp.Or(waiting.NextAction.ClientSecret, waiting.NextAction.URL)
	require.NotEmpty(t, secret)
	var slow sync.WaitGroup
	slow.Go(func() { w.inDoubt("doubtful") })
	w.parkedSaga("checkout")
	slow.Wait()
	v := w.signIn("oncall", operators.Acting)
	require.Contains(t, v.upload(w.mine+"/statements", markup, w.overchargedStatement())().notice(), "Open discrepancies: 1.")

	seen, queue, templates := map[string]bool{}, []string{"/", "/search?q=" + url.QueryEscape(markup+"?")}, map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		page := v.get(queue[0])
		require.Equal(t, http.StatusOK, page.StatusCode, queue[0])
		require.Contains(t, page.Header.Get("Content-Security-Policy"), "default-src 'none'; style-src 'self';")
		require.Equal(t, "no-store", page.Header.Get("Cache-Control"))
		for _, banned := range []string{
			"<img src=x", "<img/", "<img>", "<script", "<style", " style=", "ZgotmplZ",
			secret, sandbox.MethodOK, "a private input", "a-private-token", w.APIKey,
		} {
			require.NotContains(t, page.HTML, banned, queue[0])
		}
		templates[regexp.MustCompile(`_\w+`).ReplaceAllString(page.Request.URL.Path, "")] = true
		for _, link := range regexp.MustCompile(`<a [^>]*href="/console(/[^"#]*)`).FindAllStringSubmatch(page.HTML, -1) {
			if !seen[link[1]] {
				seen[link[1]], queue = true, append(queue, link[1])
			}
		}
	}
	require.Len(t, templates, 16, "links lead to every page")
	for _, nowhere := range []string{"/payments/pay_x", "/sagas/%00", "/discrepancies/x", "/merchants/x/payments", w.mine + "/webhooks/x", "/x"} {
		require.Equal(t, http.StatusNotFound, v.get(nowhere).StatusCode, nowhere)
	}
}

func TestAPaymentInDoubtIsListedRecheckedAndResolvedOnce(t *testing.T) {
	w := newWorld(t)
	v := w.signIn("oncall", operators.Acting)
	var (
		lost payment.View
		both sync.WaitGroup
	)
	both.Go(func() { lost, _ = w.inDoubt("lost") })
	delayed, trap := w.inDoubt("delayed")
	both.Wait()
	require.Equal(t, "20.00 USD", v.get("/attention").find(`<b>(.*?)</b>.* at stake`))

	trap.Release()
	v.submit("/payments/"+delayed.ID, "recheck")
	w.node.AwaitStatus(delayed.ID, payment.StatusCaptured)
	require.Equal(t, []string{"authorize 1000", "capture 1000"}, w.Effects("delayed"))

	page := "/payments/" + lost.ID
	require.Contains(t, v.submit(page, "resolve", "operation", "0", "outcome", "failed").notice(), "note")
	require.Contains(t, v.submit(page, "resolve", "operation", "1", "outcome", "failed", "note", "x").notice(), "Not done")
	form := v.get(page).form("operation", "0", "outcome", "failed", "note", "no trace of 4242 4242 4242 4242")
	require.Contains(t, clicks(t, func() shown { return v.post(page+"/resolve", form) }), "the payment is failed")
	require.Equal(t, []string{"operator:oncall"}, w.audited("payment.resolve"))
	require.Contains(t, v.get(page).HTML, "no trace of")
	require.NotContains(t, v.get(page).HTML, "4242 4242")
	require.Contains(t, v.get("/attention").HTML, "Nothing needs attention")
}

func TestRepeatedClicksRedeliverImportAndRefundOnce(t *testing.T) {
	w := newWorld(t)
	v, hook := w.signIn("oncall", operators.Acting), w.endpoint("/events")
	page := "/payments/" + w.node.Pay("order-1", sandbox.MethodOK).ID
	var event string
	testnode.Eventually(t, "the delivery is in the timeline", func() bool {
		event = v.get(page).find(`name="event" value="(.*?)"`)
		return event != ""
	})
	form := v.get(page).form("event", event)
	require.Equal(t, "Events to be sent again: 1.", clicks(t, func() shown { return v.post(hook+"/redeliver", form) }))
	require.Len(t, w.audited("webhook.redeliver"), 1)
	testnode.Eventually(t, "the event arrives again", func() bool { return w.delivered.Load() == 2 })
	v.submit(hook, "redeliver", "event", event)
	require.Len(t, w.audited("webhook.redeliver"), 2, "a page loaded anew is another request")

	statements := w.mine + "/statements"
	require.Contains(t, v.upload(statements, "notes.txt", "hello")().notice(), "Not done")
	require.Contains(t, clicks(t, v.upload(statements, "day.csv", w.overchargedStatement())), "already known: 0. Open discrepancies: 1.")
	require.Equal(t, 1, strings.Count(v.get(statements).HTML, "day.csv"))
	discrepancy := v.get("/attention").find(`href="/console(/discrepancies/.*?)"`)
	require.Contains(t, v.submit(discrepancy, "resolve", "action", "refund", "note", "x", "amount", "2.50").notice(), "minor units")
	form = v.get(discrepancy).form("action", "refund", "note", "overcharged")
	require.Equal(t, "The discrepancy is resolved.", clicks(t, func() shown { return v.post(discrepancy+"/resolve", form) }))
	testnode.Eventually(t, "the buyer is refunded", func() bool { return len(w.Effects("order-1")) > 2 })
	require.Equal(t, []string{"authorize 1000", "capture 1000", "refund 250"}, w.Effects("order-1"))
}

func TestAParkedSagaIsResolvedByHand(t *testing.T) {
	w := newWorld(t)
	v, sagaID := w.signIn("oncall", operators.Acting), w.parkedSaga("checkout")
	page := "/sagas/" + sagaID
	require.Equal(t, "/console"+page, v.get("/search?q=checkout-saga").Request.URL.Path)
	require.Contains(t, v.submit(page, "cancel").notice(), "passed its pivot")
	require.Contains(t, v.submit(page, "resolve", "step", "book-courier", "outcome", "succeeded", "note", "by phone").notice(), "recorded")
	w.awaitSaga(sagaID, saga.Completed)
	require.Equal(t, []string{"operator:oncall"}, w.audited("saga.resolve"))
}

func TestSearchFindsAPaymentByEachOfItsNames(t *testing.T) {
	w := newWorld(t)
	v := w.signIn("finance", operators.Viewer)
	created := w.node.Settle("/v1/payments", "create-key", testnode.PaymentBody("order-1", sandbox.MethodOK))
	p := created.Payment()
	refund := testnode.Decode[payment.RefundView](w.node.Settle("/v1/payments/"+p.ID+"/refunds", "refund-key", `{"amount":100}`))
	page := v.get("/payments/" + p.ID)
	for _, name := range []string{
		p.ID, " order-1 ", *p.ProcessorReference, page.find(`Our reference</dt><dd class="id">(.*?)<`), "create-key", "refund-key",
		refund.ID, page.find(`>(evt_\w+)<`), page.find(`>(req_\w+)<`),
	} {
		require.Equal(t, "/console/payments/"+p.ID, v.get("/search?q="+url.QueryEscape(name)).Request.URL.Path, name)
	}
	found, err := insight.New(w.Services).Search(t.Context(), "create-key", nil)
	require.NoError(t, err)
	require.Zero(t, found.Scanned, "a live key needs no scan")
	for _, nothing := range []string{"order", "%00", "%ff", strings.Repeat("x", 5000)} {
		require.Contains(t, v.get("/search?q="+nothing).HTML, "Nothing found")
	}

	other, key := w.NewMerchant(false)
	theirs := w.node.As(key).Pay("order-1", sandbox.MethodOK)
	require.Equal(t, 2, strings.Count(v.get("/search?q=order-1").HTML, `href="/console/payments/`))
	require.Equal(t, "/console/payments/"+theirs.ID, v.get("/search?q=order-1&merchant="+other.ID).Request.URL.Path)
}

func TestChartsCountEachPaymentOnceHoweverManyNodesTally(t *testing.T) {
	w := newWorld(t)
	reader := insight.New(w.Services)
	w.node.Pay("charged", sandbox.MethodOK)
	require.NoError(t, reader.Tally(t.Context()))
	held := w.node.Pay("held", sandbox.MethodOK, `"capture":"manual"`)
	w.node.Settle("/v1/payments/"+held.ID+"/capture", "capture", `{"amount":700}`)
	w.node.Settle("/v1/payments", "declined", testnode.PaymentBody("declined", sandbox.MethodDecline))
	for range 3 {
		w.node.Pay("charged", sandbox.MethodOK)
	}
	w.node.Post("/v1/payments", "charged", testnode.PaymentBody("other", sandbox.MethodOK)).Expect(http.StatusUnprocessableEntity)
	var repeats int64
	testnode.Eventually(t, "the refusal is audited", func() bool {
		var refused bool
		require.NoError(t, w.Store.Pool.QueryRow(t.Context(), `SELECT bool_or(detail LIKE 'mismatch%'), count(*) FILTER (WHERE detail ~ '^(replayed|in_flight)')
			FROM semel.audit_records`).Scan(&refused, &repeats))
		return refused
	})
	require.GreaterOrEqual(t, repeats, int64(3))

	var nodes sync.WaitGroup
	for range 4 {
		// A budget of one row makes each of them catch up in steps.
		nodes.Go(func() {
			for range 3 {
				w.Exec("SELECT semel.tally_activity('{1 minute, 30 minutes, 24 hours}', 1)")
			}
			require.NoError(t, reader.Tally(t.Context()))
		})
	}
	nodes.Wait()
	for _, period := range insight.Periods {
		activity, err := reader.Activity(t.Context(), period, false)
		require.NoError(t, err)
		require.Equal(t, insight.Bucket{
			From: activity.Total.From, Payments: 3, Approved: 2, Failed: 1, Duplicates: repeats,
			Captured: map[money.Currency]int64{"USD": 1700}, DueJobs: activity.Total.DueJobs,
		}, activity.Total, period.Name)
		live, err := reader.Activity(t.Context(), period, true)
		require.NoError(t, err)
		require.Zero(t, live.Total.Payments, "test payments are not live ones")
	}
	require.Contains(t, w.signIn("finance", operators.Viewer).get("/").HTML, "66.7%")
}
