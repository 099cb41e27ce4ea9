package console

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/semel/semel/internal/operators"
	"github.com/semel/semel/internal/store"
)

const cookieName = "semel_session"

func (c *Console) signInRoutes() {
	open := func(pattern string, handle func(*visit)) {
		c.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			r.Body = http.MaxBytesReader(w, r.Body, maxForm)
			v := newVisit(w, r)
			v.Title = "Sign in"
			handle(v)
		})
	}
	open("GET /sign-in", func(v *visit) { render(v, http.StatusOK, "sign-in", "") })
	open("POST /sign-in", func(v *visit) {
		name := v.r.PostFormValue("name")
		session, err := c.operators.SignIn(v.ctx, name, v.r.PostFormValue("password"))
		c.admit(v, session, err, "sign-in", name)
	})
	// Chat and mail programs fetch the links that they see, so only the POST uses one up.
	open("GET /welcome", func(v *visit) {
		if invited, err := c.operators.Invited(v.ctx, v.Query.Get("link")); err != nil {
			v.turnAway(err, "sign-in", "")
		} else {
			render(v, http.StatusOK, "welcome", invited.Name)
		}
	})
	open("POST /welcome", func(v *visit) {
		session, err := c.operators.UseLink(v.ctx, v.Query.Get("link"), v.r.PostFormValue("once"), v.r.PostFormValue("password"))
		c.admit(v, session, err, "welcome", v.r.PostFormValue("name"))
	})
	c.mux.Handle("POST /sign-out", c.signedIn(func(v *visit) {
		if !v.readForm(maxForm) {
			return
		}
		if err := c.operators.SignOut(v.Operator.Name, v.session); err != nil {
			v.fail(err)
			return
		}
		c.setCookie(v, "", -1)
		v.redirect(root + "sign-in")
	}))
}

func (c *Console) admit(v *visit, session string, err error, form, name string) {
	if err != nil {
		v.turnAway(err, form, name)
		return
	}
	c.setCookie(v, session, int(operators.SessionLife.Seconds()))
	next := v.Query.Get("next")
	if !isConsolePath(next) {
		next = root
	}
	v.redirect(next)
}

func (v *visit) turnAway(err error, form, name string) {
	refusal, refused := errors.AsType[operators.Refusal](err)
	if !refused {
		v.fail(err)
		return
	}
	v.Notice = notice{Text: string(refusal), Failed: true}
	render(v, cmp.Or(map[operators.Refusal]int{operators.ErrBusy: http.StatusTooManyRequests}[refusal], http.StatusForbidden), form, name)
}

func (c *Console) setCookie(v *visit, session string, seconds int) {
	// Lax lets an alert's link open a page. No GET changes anything.
	http.SetCookie(v.w, &http.Cookie{
		Name: cookieName, Value: session, Path: root, MaxAge: seconds, HttpOnly: true, Secure: c.secure, SameSite: http.SameSiteLaxMode,
	})
}

// signedIn finds the visitor's operator, and the merchant if the path names one.
func (c *Console) signedIn(handle func(*visit)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v, err := newVisit(w, r), store.ErrNotFound
		if cookie, missing := r.Cookie(cookieName); missing == nil {
			v.session = cookie.Value
			v.Operator, err = c.operators.Session(v.ctx, v.session)
		}
		if errors.Is(err, store.ErrNotFound) {
			to := root + "sign-in"
			if r.Method == http.MethodGet && v.Here != root {
				to += "?next=" + url.QueryEscape("/console"+r.URL.RequestURI())
			}
			v.redirect(to)
			return
		}
		if merchantID := r.PathValue("merchant"); err == nil && merchantID != "" {
			v.Merchant, err = c.Store.MerchantByID(v.ctx, merchantID)
		}
		if err != nil {
			v.fail(err)
			return
		}
		handle(v)
	})
}

// sign makes a value that only the holder of the session, and nodes that it is sent to, can make.
func (v *visit) sign(parts ...string) string {
	mac := hmac.New(sha256.New, []byte(v.session))
	mac.Write([]byte(strings.Join(parts, "\x00")))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18])
}

func (v *visit) signed(signature string, parts ...string) bool {
	return hmac.Equal([]byte(signature), []byte(v.sign(parts...)))
}

// CSRF is the token that the session's forms carry.
func (v *visit) CSRF() string { return v.sign("csrf") }
