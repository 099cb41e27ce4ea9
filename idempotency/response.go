package idempotency

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/keyring"
)

// Response is a key's answer.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// Send writes r as the whole of a reply. Under the middleware that is cheaper than writing it piece by piece, and
// r must not change afterwards.
func (r Response) Send(w http.ResponseWriter) {
	if held, guarded := w.(*run); guarded && held.adopt(r) {
		return
	}
	maps.Copy(w.Header(), r.Header)
	w.WriteHeader(r.Status)
	_, _ = w.Write(r.Body) // A client that has gone will ask again.
}

const responseFormat = 1

// commonWords take one byte each in a stored response. Stored bytes refer to them by position.
var commonWords = [...]string{
	"Content-Type", "application/json", problem.ContentType, "Location", "Cache-Control", "no-store",
	"application/json; charset=utf-8", "text/plain; charset=utf-8",
}

var errResponseFormat = errors.New("the stored response is in an unknown format")

// AppendBinary appends the compact form in which stores keep r. It never fails.
func (r Response) AppendBinary(to []byte) ([]byte, error) {
	to = binary.AppendUvarint(append(to, responseFormat), uint64(r.Status))
	for name, values := range r.Header {
		for _, value := range values {
			to = appendWord(appendWord(to, name), value)
		}
	}
	return append(append(to, 0), r.Body...), nil
}

// UnmarshalBinary undoes AppendBinary. The Body shares data's memory.
func (r *Response) UnmarshalBinary(data []byte) error {
	if len(data) == 0 || data[0] != responseFormat {
		return errResponseFormat
	}
	status, size := binary.Uvarint(data[1:])
	if size <= 0 || status < 200 || status > 999 {
		return errResponseFormat
	}
	header := http.Header{}
	for data = data[1+size:]; len(data) > 0 && data[0] != 0; {
		var name, value string
		name, data = cutWord(data)
		value, data = cutWord(data)
		header[name] = append(header[name], value)
	}
	if len(data) == 0 {
		return errResponseFormat
	}
	*r = Response{Status: int(status), Header: header, Body: data[1:]}
	return nil
}

// Seal encrypts r for a store, bound to its key.
func (r Response) Seal(ring *keyring.Ring, id Digest) []byte {
	return ring.AppendSealed(make([]byte, 0, len(r.Body)+192), id[:], func(plain []byte) []byte {
		plain, _ = r.AppendBinary(plain)
		return plain
	})
}

// Unseal undoes Seal.
func (r *Response) Unseal(ring *keyring.Ring, id Digest, sealed []byte) error {
	plain, err := ring.Open(sealed, id[:])
	if err != nil {
		return fmt.Errorf("reading the stored answer: %w", err)
	}
	return r.UnmarshalBinary(plain)
}

// appendWord writes a number: from 1 for a common word, and above those for the length of the text that follows.
func appendWord(to []byte, word string) []byte {
	if i := slices.Index(commonWords[:], word); i >= 0 {
		return append(to, byte(i+1))
	}
	return append(binary.AppendUvarint(to, uint64(len(commonWords)+1+len(word))), word...)
}

// cutWord returns no rest if data is malformed.
func cutWord(data []byte) (word string, rest []byte) {
	code, size := binary.Uvarint(data)
	if code == 0 {
		return "", nil
	}
	rest = data[size:]
	if code <= uint64(len(commonWords)) {
		return commonWords[code-1], rest
	}
	length := code - uint64(len(commonWords)) - 1
	if length > uint64(len(rest)) {
		return "", nil
	}
	return string(rest[:length]), rest[length:]
}

// replayable reports whether a header describes the answer, and not a session, a connection or one exchange.
func replayable(name string) bool {
	switch name = http.CanonicalHeaderKey(name); name {
	case "Set-Cookie", "Set-Cookie2", "Cookie", "Clear-Site-Data",
		"Authorization", "Authentication-Info", "Www-Authenticate", "X-Auth-Token", "X-Csrf-Token", "X-Xsrf-Token",
		"Connection", "Keep-Alive", "Transfer-Encoding", "Trailer", "Upgrade", "Content-Length",
		"Date", "Age", "Server-Timing", "Traceparent", "Tracestate", "X-Request-Id", "Request-Id", HeaderReplayed:
		return false
	}
	return !strings.HasPrefix(name, "Proxy-") && !strings.HasPrefix(name, http.TrailerPrefix) &&
		!strings.HasPrefix(strings.TrimPrefix(name, "X-"), "Ratelimit")
}

// notKept is stored in place of a response that is too large, so that its request never runs again.
func notKept(original Response) Response {
	detail := fmt.Sprintf("The first request with this Idempotency-Key was answered with status %d. "+
		"That response was too large to keep, and the request will not be run again.", original.Status)
	header := http.Header{"Content-Type": {problem.ContentType}}
	if location := original.Header.Get("Location"); location != "" {
		header.Set("Location", location)
	}
	return Response{Status: http.StatusGone, Header: header, Body: problem.New(http.StatusGone, CodeResponseNotKept, detail).JSON()}
}
