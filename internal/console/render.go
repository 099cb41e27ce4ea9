package console

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"html/template"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/semel/semel/internal/insight"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
)

// pages holds each page's template inside the layout. Commands that serve none never parse them.
var pages = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(helpers).ParseFS(files, "pages/layout.html", "pages/parts.html"))
	names, _ := fs.Glob(files, "pages/*.html")
	parsed := map[string]*template.Template{}
	for _, name := range names {
		parsed[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(files, name))
	}
	return parsed
})

func render[Data any](v *visit, status int, name string, data Data) {
	var page bytes.Buffer
	if err := pages()[name].Execute(&page, struct {
		*visit
		Page string
		Data Data
	}{v, name, data}); err != nil {
		slog.Error("a console template failed", "page", name, "error", err)
		http.Error(v.w, "This page could not be made. The node's log says why.", http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = page.WriteTo(v.w)
}

// styleVersion changes with the stylesheet, so that browsers may keep it.
var styleVersion = sync.OnceValue(func() string {
	style, _ := files.ReadFile("static/console.css")
	return fmt.Sprintf("%.6x", sha256.Sum256(style))
})

func serveStatic(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "max-age=86400")
	http.ServeFileFS(w, r, files, "static/"+r.PathValue("name"))
}

var helpers = template.FuncMap{
	"styleVersion": styleVersion,
	"number":       number,
	"counted":      counted,
	"amount":       amount,
	"money":        func(m money.Money) string { return amount(m.Amount, m.Currency) },
	"ago":          func(t time.Time) string { return duration(time.Since(t)) },
	"stamp":        func(t time.Time) string { return t.UTC().Format(time.DateTime) },
	"clock":        func(t time.Time) string { return t.UTC().Format("15:04:05.000") },
	"day":          func(t time.Time) string { return t.UTC().Format(time.DateOnly) },
	"words":        strings.NewReplacer("_", " ").Replace,
	"tone":         func(status string) string { return tones[status] },
	"pathOf":       pathOf,
	"shortURL":     shortURL,
	"post":         ledger.Post,
	"join":         strings.Join,
	"list":         func(items ...string) []string { return items },
}

// tones colours statuses. The others are grey.
var tones = map[string]string{
	"captured": "good", "succeeded": "good", "completed": "good", "done": "good", "enabled": "good", "resolved": "good",
	"authorized": "busy", "processing": "busy", "running": "busy", "requires_action": "busy", "compensating": "busy",
	"unknown": "warn", "parked": "warn", "open": "warn", "failing": "warn", "not_sent": "warn",
	"failed": "bad", "refused": "bad", "disabled": "bad",
}

// pathOf is the page of a payment, saga or discrepancy, or else empty.
func pathOf(publicID string) string {
	prefix, _, _ := strings.Cut(publicID, "_")
	if section := map[string]string{"pay": "payments/", "saga": "sagas/", "disc": "discrepancies/"}[prefix]; section != "" {
		return root + section + url.PathEscape(publicID)
	}
	return ""
}

// shortURL leaves out the credentials and the query, where receivers keep tokens.
func shortURL(target string) string {
	parsed, err := url.Parse(target)
	if err != nil {
		return "an address that cannot be read"
	}
	return parsed.Host + parsed.Path
}

var english = message.NewPrinter(language.English)

func number(n int64) string { return english.Sprintf("%d", n) }

// counted writes a count that stops at insight.MostCounted.
func counted(n int64) string {
	if n >= insight.MostCounted {
		return number(n) + "+"
	}
	return number(n)
}

// amount writes minor units as, say, "1,234.50 USD".
func amount(minor int64, currency money.Currency) string {
	text := money.Money{Amount: minor, Currency: currency}.Decimal()
	whole, _, _ := strings.Cut(text, ".")
	for at := len(whole) - 3; at > 0 && text[at-1] != '-'; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text + " " + string(currency)
}

func duration(d time.Duration) string {
	switch d = max(d, 0); {
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%d days", d/(24*time.Hour))
}
