package sandbox

import (
	_ "embed"
	"errors"
	"html/template"
	"net/http"
	"net/url"

	"github.com/semel/semel/internal/money"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Parse(pageSource))

type pageData struct {
	Order  string
	Money  money.Money
	Status Status
}

func (s *Sandbox) routePages(mux *http.ServeMux) {
	mux.HandleFunc("GET /pay/{name}", s.showPage)
	mux.HandleFunc("POST /pay/{name}", s.submitPage)
}

func (s *Sandbox) showPage(w http.ResponseWriter, r *http.Request) {
	p, found := s.Payment(r.PathValue("name"))
	if !found {
		http.Error(w, ErrNotFound.Error(), http.StatusNotFound)
		return
	}
	writePage(w, pageData{p.OrderID, money.Money{Amount: p.Amount, Currency: p.Currency}, p.Status})
}

func writePage(w http.ResponseWriter, data pageData) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	_ = pageTemplate.Execute(w, data) // Only the connection can fail.
}

func (s *Sandbox) submitPage(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	var err error
	if method := r.FormValue("method"); method != "" {
		err = s.Choose(name, method)
	} else {
		err = s.Authenticate(name, r.FormValue("result") != "fail")
	}
	// A second click finds the payment decided, and goes where the first went.
	if err != nil && !errors.Is(err, ErrState) {
		http.Error(w, err.Error(), nativeError(err).Status)
		return
	}
	if p, _ := s.Payment(name); p.Status != Challenged && isWebURL(p.ReturnURL) {
		http.Redirect(w, r, p.ReturnURL, http.StatusSeeOther)
		return
	}
	s.showPage(w, r)
}

func isWebURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}
