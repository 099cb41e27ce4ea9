//go:build integration

package console_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/operators"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testbrowser"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

// firstStart runs semel serve on a database without operators, and returns the link that it prints.
func firstStart(t *testing.T, w *world) string {
	serve := w.Command("serve", "--listen=127.0.0.1:0", "--saga-park-after=1ms")
	return regexp.MustCompile(`\S+/console/welcome\S+`).FindString(testenv.Serve(t, serve, "/console/welcome"))
}

// look checks that the page has its styles and fits a desktop and a phone. If SEMEL_TEST_SCREENSHOTS names a
// directory, it saves both there, the phone in the dark.
func look(t *testing.T, tab *testbrowser.Tab, name string) {
	t.Helper()
	for _, screen := range []struct {
		width  int64
		scheme string
	}{{375, "dark"}, {1280, "light"}} {
		tab.Run(chromedp.EmulateViewport(screen.width, 700), chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
			_, err := cdp.Call(ctx, target, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}},
			})
			return err
		}))
		require.Equal(t, "15px", testbrowser.Read(tab, chromedp.Evaluate[string]("getComputedStyle(document.body).fontSize")), name)
		require.LessOrEqual(t, testbrowser.Read(tab, chromedp.Evaluate[int64]("document.documentElement.scrollWidth")), screen.width, name)
		if dir := os.Getenv("SEMEL_TEST_SCREENSHOTS"); dir != "" {
			tab.Screenshot(filepath.Join(dir, name+"-"+screen.scheme+".png"))
		}
	}
}

func TestAnOperatorClearsTheQueuesInABrowser(t *testing.T) {
	w := newWorld(t, "--no-console")
	link := firstStart(t, w)
	home, _, _ := strings.Cut(link, "/console/")
	w.endpoint("/broken")
	hook := w.endpoint("/events")
	var paid payment.View
	for n := range 6 {
		paid = w.node.Pay(fmt.Sprint("order-", 1041+n%4), sandbox.MethodOK, `"description":"Two tickets"`)
	}
	w.node.Settle("/v1/payments/"+paid.ID+"/refunds", "refund-1", `{"amount":300}`).Expect(http.StatusCreated)
	w.node.Settle("/v1/payments", "order-1045", testnode.PaymentBody("order-1045", sandbox.MethodDecline))
	lost, _ := w.inDoubt("order-1046")
	sagaID := w.parkedSaga("order-1047")
	file := filepath.Join(t.TempDir(), "statement.csv")
	require.NoError(t, os.WriteFile(file, []byte(w.overchargedStatement()), 0o600))

	tab := testbrowser.Start(t).Open(t, link)
	look(t, tab, "welcome")
	tab.Type("[name=password]", password+"\r")
	tab.Await("h1", "Overview")
	tab.Click(".account button")
	tab.Await("h1", "Sign in")
	tab.Go(home + "/console" + w.mine + "/statements")
	look(t, tab, "sign-in")
	tab.Type("[name=name]", operators.FirstName)
	tab.Type("[name=password]", password+"\r")
	tab.Await("h1", "Statements")
	tab.Run(chromedp.SetUploadFiles(chromedp.CSS("[type=file]"), []string{file}))
	tab.Click("#upload button")
	tab.Await(".notice", "Open discrepancies: 1.")
	tab.Click("#upload summary")
	look(t, tab, "statements")

	w.NewMerchant(false)
	for _, page := range []string{
		w.mine + "/payments", w.mine + "/sagas", w.mine + "/balances", w.mine + "/discrepancies", w.mine + "/webhooks", w.mine + "/audit",
		"/operators", "/search?q=nothing", "/merchants", "/attention",
	} {
		tab.Go(home + "/console" + page)
		look(t, tab, regexp.MustCompile(`\w+`).FindString(filepath.Base(page)))
	}
	tab.Click("#discrepancies th a")
	tab.Await("h1", "amount mismatch")
	look(t, tab, "discrepancy")
	tab.Go(home)
	tab.Await("h1", "Overview")
	look(t, tab, "overview")
	tab.Click("#discrepancies th a")
	tab.Click("[value=adjust]")
	tab.Type("[name=note]", "A tip that the buyer added")
	tab.Click("#resolve button")
	tab.Await("h1", "resolved")

	tab.Type("[name=q]", paid.OrderID+"\r")
	require.Regexp(t, `(?s)request.*processor.*ledger.*event.*payment.captured`, tab.Await(".timeline", "replay"))
	look(t, tab, "payment")
	tab.Go(home + "/console/payments/" + lost.ID)
	tab.Click(".callout summary")
	look(t, tab, "payment-in-doubt")
	tab.Click("[value=failed]")
	tab.Type("[name=note]", "Not in the dashboard")
	tab.Click("#resolve button")
	tab.Await("h1", "failed")

	tab.Go(home + "/console/sagas/" + sagaID)
	tab.Await(".callout", "book-courier")
	look(t, tab, "saga")
	w.mended.Store(true)
	tab.Click("#retry button")
	w.awaitSaga(sagaID, saga.Completed)

	tab.Go(home + "/console" + hook)
	look(t, tab, "webhook")
	tab.Run(chromedp.DoubleClick(chromedp.CSS("#attempts tbody tr:first-child button")))
	tab.Await(".notice", "sent again")
	require.Equal(t, []string{"operator:admin"}, w.audited("webhook.redeliver"))
}

func TestTheCommandLineShowsWhatTheConsoleDoes(t *testing.T) {
	w := newWorld(t)
	semel := func(status int, args ...string) string {
		result := w.Semel(args...)
		require.Equal(t, status, result.Status, result.Stderr)
		return result.Stdout + result.Stderr
	}
	lost, _ := w.inDoubt("order-1")
	require.Contains(t, semel(0, "status"), lost.ID)
	require.Contains(t, semel(0, "status", "--json"), `"payments_in_doubt": 1`)
	require.Contains(t, semel(0, "search", "order-1"), lost.ID)
	require.Contains(t, semel(1, "search", "order-2", "--json"), `"payments": []`)
	require.Contains(t, semel(0, "timeline", lost.ID), "payment.call")
	require.Contains(t, semel(0, "timeline", lost.ID, "--json"), `"source": "request"`)

	v := w.stranger()
	link := regexp.MustCompile(`/welcome\S+`).FindString(semel(0, "operator", "add", "finance", "--role=viewer"))
	require.Contains(t, v.post(link, v.get(link).form()).HTML, "finance (viewer)")
	require.Contains(t, semel(1, "operator", "add", "Finance", "--role=operator"), "already")
	require.Contains(t, semel(1, "operator", "link", "nobody"), "no operator")
	require.Regexp(t, "finance +operator", semel(0, "operator", "set", "finance", "--role=operator"))
	require.NotContains(t, semel(0, "operator", "remove", "finance", "--json"), "finance")
	require.Equal(t, signInPage, v.get("/").Request.URL.Path)
}
