package sandbox

import (
	_ "embed"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"strings"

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
	writePage(w, pageData{p.OrderID, p.money(p.Amount), p.Status})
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
	p, _ := s.Payment(name)
	result := map[Face]url.Values{Adyen: {"redirectResult": {p.ID()}}, Stripe: {"payment_intent": {p.ID()}}}[p.Face]
	if p.Status == Challenged || !redirect(w, r, p.ReturnURL, result) {
		s.showPage(w, r)
	}
}

// redirect sends the buyer back to the shop with more parameters, and reports whether there was an address.
func redirect(w http.ResponseWriter, r *http.Request, address string, parameters url.Values) bool {
	if !isWebURL(address) {
		return false
	}
	target, _ := url.Parse(address) // It has just been parsed.
	if len(parameters) > 0 {
		target.RawQuery = strings.TrimPrefix(target.RawQuery+"&"+parameters.Encode(), "&")
	}
	http.Redirect(w, r, target.String(), http.StatusSeeOther)
	return true
}

func isWebURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}
