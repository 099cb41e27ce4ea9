package console_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/console"
	"github.com/semel/semel/internal/operators"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
)

const signInPage = "/console/sign-in"

func TestOneOfManyFirstStartsMakesTheFirstOperator(t *testing.T) {
	w := newWorld(t, "--no-console")
	require.Equal(t, http.StatusNotFound, w.stranger().get("/").StatusCode)
	var (
		starts sync.WaitGroup
		added  atomic.Int64
	)
	for range 8 {
		starts.Go(func() {
			if _, did, err := w.staff.AddFirst(t.Context()); err != nil {
				t.Error(err)
			} else if did {
				added.Add(1)
			}
		})
	}
	starts.Wait()
	require.EqualValues(t, 1, added.Load())
	require.Len(t, w.audited("operator.add"), 1)
	for _, guess := range []string{"", "admin"} {
		_, err := w.staff.SignIn(t.Context(), operators.FirstName, guess)
		require.ErrorIs(t, err, operators.ErrWrong, "there is no default password")
	}
}

func TestALinkWorksOnceAndSurvivesBeingFetched(t *testing.T) {
	w := newWorld(t)
	owner, other := w.stranger(), w.stranger()
	link := strings.TrimPrefix(w.invite("oncall", operators.Acting), owner.base)
	late := other.get(link).form()
	require.Contains(t, owner.post(link, owner.get(link).form("password", "short")).notice(), "at least 12")

	form := owner.get(link).form("password", password)
	require.Contains(t, w.stranger().post(link, form).HTML, "Overview", "the first click of two, whose cookie is lost")
	require.Contains(t, owner.post(link, form).HTML, "Overview")
	require.Contains(t, other.post(link, late).notice(), "has been used")
	require.Equal(t, signInPage, other.get("/").Request.URL.Path)

	stored, err := store.QueryOne(t.Context(), w.Store.Pool, pgx.RowTo[string],
		"SELECT (SELECT string_agg(o::text, '') FROM semel.operators o) || (SELECT string_agg(encode(sha256, 'escape'), '') FROM semel.operator_sessions)")
	require.NoError(t, err)
	require.NotContains(t, stored, password)
	require.NotContains(t, stored, owner.client.Jar.Cookies(owner.get("/").Request.URL)[0].Value)

	again, err := w.staff.NewLink(store.System, "OnCall", time.Hour)
	require.NoError(t, err)
	link = strings.TrimPrefix(console.LinkURL(w.node.URL, again), owner.base)
	form = other.get(link).form()
	w.Exec("UPDATE semel.operators SET link_expires_at = now()")
	require.Contains(t, other.post(link, form).notice(), "expired")
	w.Exec("UPDATE semel.operators SET link_expires_at = now() + '1 hour'")
	require.Contains(t, other.post(link, form).HTML, "Overview")
	require.Equal(t, signInPage, owner.get("/").Request.URL.Path, "a new link ends the older sessions")
}

func TestASessionHoldsOnEveryNodeUntilItEnds(t *testing.T) {
	w := newWorld(t)
	second := w.Start()
	for name, end := range map[string]func(visitor){
		"leaves":  func(v visitor) { v.post("/sign-out", v.get("/").form()) },
		"removed": func(visitor) { require.NoError(t, w.staff.Remove(store.System, "removed")) },
		"expires": func(visitor) { w.Exec("UPDATE semel.operator_sessions SET created_at = now() - interval '12 hours'") },
	} {
		v := w.signIn(name, operators.Viewer)
		cookie, elsewhere := v.client.Jar.Cookies(v.get("/").Request.URL)[0].String(), w.stranger()
		elsewhere.base = second.URL + "/console"
		require.Contains(t, elsewhere.send(http.MethodGet, "/", "", "Cookie", cookie).HTML, name+" (viewer)")
		end(v)
		require.Equal(t, signInPage, elsewhere.send(http.MethodGet, "/", "", "Cookie", cookie).Request.URL.Path, name)
	}
}

func TestPasswordsAreGuessedOnlySoOften(t *testing.T) {
	w := newWorld(t, "--public-url=https://pay.example.com")
	_, err := w.staff.UseLink(t.Context(), strings.Split(w.invite("oncall", operators.Acting), "=")[1], strings.Repeat("n", 26), password)
	require.NoError(t, err)
	v := w.stranger()
	v.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	try := func(guess, next string) shown {
		return v.post("/sign-in?next="+url.QueryEscape(next), url.Values{"name": {"OnCall"}, "password": {guess}}.Encode())
	}
	in := try(password, "/console/attention")
	require.Equal(t, "/console/attention", in.Header.Get("Location"))
	require.Regexp(t, "HttpOnly; Secure; SameSite=Lax", in.Header.Get("Set-Cookie"))
	for _, outside := range []string{"//example.com/console/", `/console/../\example.com`} {
		require.Equal(t, "/console/", try(password, outside).Header.Get("Location"))
	}
	for range operators.MostGuesses {
		require.Equal(t, http.StatusForbidden, try("wrong", "").StatusCode)
	}
	require.Equal(t, http.StatusForbidden, try(password, "").StatusCode)
	w.Exec("UPDATE semel.operators SET guesses_since = now() - interval '15 minutes'")
	require.Equal(t, http.StatusSeeOther, try(password, "").StatusCode)
}

func TestOnlyAnOperatorsOwnFormChangesAnything(t *testing.T) {
	w := newWorld(t)
	paid := "/payments/" + w.node.Pay("order-1", sandbox.MethodOK).ID
	hook := w.endpoint("/events")
	operator, viewer := w.signIn("oncall", operators.Acting), w.signIn("finance", operators.Viewer)
	own, viewers := operator.get(paid).form(), viewer.get(paid).form()
	require.NotContains(t, viewer.get(paid).HTML, "Recheck")

	for _, action := range []string{
		paid + "/recheck", paid + "/resolve", "/sagas/x/retry", "/sagas/x/cancel", "/sagas/x/resolve", "/discrepancies/x/resolve",
		hook + "/redeliver", hook + "/enable", hook + "/disable", w.mine + "/statements/upload",
	} {
		require.Equal(t, signInPage, w.stranger().post(action, own).Request.URL.Path, action)
		require.Equal(t, http.StatusForbidden, viewer.post(action, viewers).StatusCode, action)
		require.Equal(t, http.StatusForbidden, operator.post(action, own, "Sec-Fetch-Site", "cross-site").StatusCode, action)
		require.Equal(t, http.StatusForbidden, operator.post(action, own, "Origin", "https://example.com").StatusCode, action)
		require.Equal(t, http.StatusNotFound, operator.get(action).StatusCode, action)
		if !strings.HasSuffix(action, "upload") {
			require.Equal(t, http.StatusForbidden, operator.post(action, viewers).StatusCode, action)
			require.Equal(t, http.StatusForbidden, operator.post(action, "").StatusCode, action)
		}
	}
	require.Empty(t, slices.Concat(w.audited("payment.recheck"), w.audited("webhook.update")))
	require.Empty(t, operator.get("/?done=Call+this+number&signed=x").notice())

	require.NoError(t, w.staff.SetRole(store.System, "finance", operators.Acting))
	require.Contains(t, viewer.post(hook+"/disable", viewers).notice(), "is disabled")
	require.Equal(t, []string{"operator:finance"}, w.audited("webhook.update"))
}
