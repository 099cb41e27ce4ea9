package console

import (
	"errors"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/store"
)

const (
	maxForm = 256 << 10
	// longestNotice keeps an address within what proxies pass.
	longestNotice = 600
	longestNote   = 1000
)

// notice says what became of an action. It rides in the next page's address, signed so that no link can fake one.
type notice struct {
	Text   string
	Failed bool
}

func (v *visit) readNotice() {
	for _, tone := range []string{"done", "failed"} {
		if text := v.Query.Get(tone); text != "" && v.signed(v.Query.Get("signed"), tone, text) {
			v.Notice = notice{text, tone == "failed"}
		}
	}
}

// readForm parses a form and checks its token. If it returns false, it has answered.
func (v *visit) readForm(limit int64) bool {
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, limit)
	err := v.r.ParseForm()
	if err == nil && limit > maxForm {
		err = v.r.ParseMultipartForm(maxForm)
	}
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		v.refuse(http.StatusRequestEntityTooLarge, "That is too large. A statement may have up to 1 GiB; for more, use semel reconcile.")
	case err != nil:
		v.refuse(http.StatusBadRequest, "The form could not be read.")
	case !v.signed(v.r.PostFormValue("csrf"), "csrf"):
		v.refuse(http.StatusForbidden, "This form is from another session. Go back, reload the page, and try again.")
	default:
		return true
	}
	return false
}

// field is a form's value as text that can be stored.
func (v *visit) field(name string) string {
	return strings.TrimSpace(strings.ToValidUTF8(strings.ReplaceAll(v.r.PostFormValue(name), "\x00", ""), "\uFFFD"))
}

// note is the operator's reason, for the audit log.
func (v *visit) note() (string, error) {
	note := v.field("note")
	if note == "" || utf8.RuneCountInString(note) > longestNote {
		return "", mistake("A note of up to " + strconv.Itoa(longestNote) + " characters is needed: say how you know.")
	}
	return pan.Redact(note), nil
}

// succeeded reads an operator's finding.
func (v *visit) succeeded() (bool, error) {
	outcome := v.field("outcome")
	if outcome != "succeeded" && outcome != "failed" {
		return false, mistake("Choose an outcome.")
	}
	return outcome == "succeeded", nil
}

// parseTime reads a datetime-local field as UTC. An empty one is the zero time.
func parseTime(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	moment, err := time.Parse("2006-01-02T15:04", text)
	if err != nil {
		return moment, mistake("A time should look like 2026-12-31T23:59.")
	}
	return moment, nil
}

// deed changes something, and says what it did.
type deed func(*visit) (done string, err error)

// acting admits operators only.
func (c *Console) acting(pattern string, handle func(*visit)) {
	c.mux.Handle("POST "+pattern, c.signedIn(func(v *visit) {
		if !v.CanAct() {
			c.Store.Note(0, store.Audit{Actor: v.actor(), Action: "operator.refused", Detail: v.r.Pattern})
			v.refuse(http.StatusForbidden, "A viewer cannot change anything.")
			return
		}
		handle(v)
	}))
}

// action serves a form. Its path is that of its page, and one more word.
func (c *Console) action(pattern string, do deed) {
	c.acting(pattern, func(v *visit) {
		if v.readForm(maxForm) {
			c.once(v, "", do)
		}
	})
}

// once does a deed under an idempotency key made from the form, so that a second click, on any node, waits for the
// first and gets its answer. A form that was filled in anew, or loaded anew, is another request.
func (c *Console) once(v *visit, attachment string, do deed) {
	keyed := &http.Request{Method: http.MethodPost, URL: v.r.URL, Body: http.NoBody, Header: http.Header{}}
	keyed.Header.Set("Idempotency-Key", v.sign("once", v.r.PostForm.Encode(), attachment))
	c.keys.Resumable(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v.ctx = r.Context()
		tone := "done"
		text, err := do(v)
		if errors.Is(err, store.ErrUnavailable) {
			tone, text = "failed", "The database did not answer, so this may or may not have happened. Look before you try again."
		} else if err != nil {
			tone, text = "failed", "Not done: "+err.Error()
		}
		if len(text) > longestNotice {
			text = strings.ToValidUTF8(text[:longestNotice], "") + "…"
		}
		back := path.Dir(v.Here)
		if named := v.field("back"); isConsolePath(named) {
			back = named
		}
		w.Header().Set("Location", back+"?"+url.Values{tone: {text}, "signed": {v.sign(tone, text)}}.Encode())
		w.WriteHeader(http.StatusSeeOther)
	})).ServeHTTP(v.w, keyed.WithContext(v.ctx))
}

// isConsolePath keeps a redirect inside the console.
func isConsolePath(target string) bool {
	return strings.HasPrefix(target, root) && strings.HasPrefix(path.Clean(target), root) && !strings.Contains(target, `\`)
}
