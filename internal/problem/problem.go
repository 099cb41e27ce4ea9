// Package problem writes errors as RFC 9457 problem details with a stable code.
package problem

import (
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// ContentType is the media type of a problem.
const ContentType = "application/problem+json"

// Problem is an error for a client. Programs go by Code, people by Detail.
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
}

// New returns a problem whose type and title follow from its status.
func New(status int, code, detail string) *Problem {
	return &Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Code: code, Detail: detail}
}

func (p *Problem) Error() string { return p.Code + ": " + p.Detail }

// JSON is the body that Write sends.
func (p *Problem) JSON() []byte {
	body, _ := json.Marshal(p, jsontext.AllowInvalidUTF8(true)) // Strings and an int always marshal.
	return body
}

// Write sends p. A 429 or 503 gets a Retry-After of one second unless the caller has set another.
func Write(w http.ResponseWriter, p *Problem) {
	header := w.Header()
	header.Set("Content-Type", ContentType)
	busy := p.Status == http.StatusTooManyRequests || p.Status == http.StatusServiceUnavailable
	if busy && header.Get("Retry-After") == "" {
		header.Set("Retry-After", "1")
	}
	w.WriteHeader(p.Status)
	_, _ = w.Write(p.JSON())
}
