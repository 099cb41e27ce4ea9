package idempotency

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/semel/semel/internal/problem"
)

const (
	maxKeyLength = 255
	// A Content-Length is only a promise, so no more than this is set aside before the bytes come.
	maxBodyReserve = 2 << 20
	// These bound the reading of a body that has been refused.
	maxLinger, maxDiscarded = 5 * time.Second, 64 << 20
)

// admit works out who asks for what under which key, or refuses the request.
func (x *exchange) admit() bool {
	policy, err := x.config.Policy(x.r)
	if err != nil || policy.Scope == "" {
		x.seen.Err = err
		refusal := unidentified("The caller could not be identified.")
		errors.As(err, &refusal)
		x.refuse(OutcomeUnidentified, refusal)
		return false
	}
	x.claim.Scope = policy.Scope
	x.claim.Retention = cmp.Or(max(policy.Retention, 0), x.config.Retention)
	x.mismatchStatus = cmp.Or(policy.MismatchStatus, http.StatusUnprocessableEntity)

	key, err := parseKey(x.r.Header[HeaderKey])
	switch {
	case err != nil:
		x.refuse(OutcomeInvalid, invalid("The Idempotency-Key header "+err.Error()+"."))
		return false
	case key == "":
		x.refuse(OutcomeMissingKey, keyMissing)
		return false
	}
	x.claim.Key = key
	x.target = targetOf(x.r)
	x.claim.ID = KeyID(policy.Scope, x.r.Method, x.target.Path, key)

	x.claim.Body, err = readBody(x.w, x.r, x.config.MaxBody)
	if tooLarge, is := errors.AsType[*http.MaxBytesError](err); is {
		x.refuseTooLarge(tooLarge.Limit)
		return false
	} else if err != nil {
		x.refuse(OutcomeInvalid, invalid("The request body could not be read to its end."))
		return false
	}
	var folded []string
	if x.config.FoldCase != nil {
		folded = x.config.FoldCase(x.r)
	}
	x.claim.Fingerprint = fingerprint(x.target, x.r.Header, x.claim.Body, folded)
	return true
}

// refuseTooLarge replies at once, and then discards some more of the body. Closing a connection with bytes unread
// resets it, and a client that is still sending would see that instead of the reason.
func (x *exchange) refuseTooLarge(limit int64) {
	refusal := problem.New(http.StatusRequestEntityTooLarge, CodeRequestTooLarge, fmt.Sprintf("The request body is larger than %d bytes.", limit))
	control := http.NewResponseController(x.w)
	lingers := x.r.ProtoMajor == 1 && control.SetReadDeadline(time.Now().Add(maxLinger)) == nil
	if lingers {
		x.w.Header().Set("Connection", "close")
		x.w.Header().Set("Content-Length", strconv.Itoa(len(refusal.JSON())))
	}
	x.refuse(OutcomeTooLarge, refusal)
	if lingers && control.Flush() == nil {
		_, _ = io.CopyN(io.Discard, x.r.Body, maxDiscarded)
	}
}

// parseKey reads a key that is bare or an RFC 8941 string. Its errors complete the sentence "The header…".
func parseKey(values []string) (string, error) {
	if len(values) == 0 {
		return "", nil
	}
	key := values[0]
	for _, other := range values[1:] {
		if other != key {
			return "", errors.New("is given twice, with different values")
		}
	}
	if strings.HasPrefix(key, `"`) {
		var closed bool
		if key, closed = unquote(key[1:]); !closed {
			return "", errors.New("starts with a quote but is not a quoted string")
		}
	}
	switch {
	case utf8.RuneCountInString(key) > maxKeyLength:
		return "", fmt.Errorf("is longer than %d characters", maxKeyLength)
	case !utf8.ValidString(key) || strings.ContainsFunc(key, unicode.IsControl):
		return "", errors.New("has a character that is not printable UTF-8")
	}
	return key, nil
}

// unquote reads up to a closing quote, which must be the last byte.
func unquote(rest string) (text string, closed bool) {
	plain := make([]byte, 0, 64)
	for i := 0; i < len(rest); i++ {
		switch rest[i] {
		case '"':
			return string(plain), i == len(rest)-1
		case '\\':
			if i++; i == len(rest) || (rest[i] != '"' && rest[i] != '\\') {
				return "", false
			}
		}
		plain = append(plain, rest[i])
	}
	return "", false
}

// targetOf is the URL as the client sent it. Under http.StripPrefix, two routes can have the same r.URL.
func targetOf(r *http.Request) *url.URL {
	if path, query, _ := strings.Cut(r.RequestURI, "?"); path == r.URL.Path && query == r.URL.RawQuery {
		return r.URL
	}
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return sent
	}
	return r.URL
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	switch {
	case r.ContentLength > limit:
		return nil, &http.MaxBytesError{Limit: limit}
	case r.Body == nil || r.Body == http.NoBody:
		return nil, nil
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), maxBodyReserve)+bytes.MinRead))
	_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, limit))
	return body.Bytes(), err
}
