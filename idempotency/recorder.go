package idempotency

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

// maxHeldResponse bounds a reply that must not be sent before its transaction has committed.
const maxHeldResponse = 64 << 20

var errHeldTooLarge = fmt.Errorf("%w: over %d bytes cannot be held back until the commit", ErrTooLarge, maxHeldResponse)

// run is one call of the handler, and the http.ResponseWriter that holds its reply back.
type run struct {
	claim   Claim
	request requestBody
	client  http.ResponseWriter
	ctx     context.Context // The handler's.
	limit   int             // The largest body that is kept for replay.
	streams bool            // A flush, or a body over the limit, goes to the client at once.

	header    http.Header // The handler's, once it has asked for it.
	frozen    http.Header // As it stood when the status was written.
	adopted   bool        // frozen is a Response's, which adds to the client's header and may be shared.
	inherited http.Header // As outer middleware had left it, once the client's has been overwritten.
	status    int
	body      []byte
	oversize  bool
	sending   bool // The client has had the status.
	failure   error

	repliesLater bool // The real reply is written by something outside, unseen.
}

type requestBody struct{ bytes.Reader }

func (*requestBody) Close() error { return nil }

func (x *exchange) newRun() *run {
	return &run{claim: x.claim, client: x.w, limit: x.config.MaxResponse}
}

// call runs the handler. A panic becomes the run's failure.
func (x *exchange) call(ctx context.Context, run *run) {
	defer func() {
		switch cause := recover(); {
		case cause == nil:
			// echo.WrapMiddleware writes a handler's error after this middleware returns, so silence there is no 200.
			run.repliesLater = run.status == 0 && fmt.Sprintf("%T", x.w) == "*echo.Response"
			run.WriteHeader(http.StatusOK)
		case cause == http.ErrAbortHandler: //nolint:errorlint // net/http compares it in the same way.
			run.failure, x.aborted = http.ErrAbortHandler, true
		default:
			run.failure = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	r := x.r.WithContext(context.WithValue(ctx, claimKey{}, &run.claim))
	run.ctx = ctx
	run.request.Reset(x.claim.Body)
	r.Body = &run.request
	x.next.ServeHTTP(run, r)
	if r.MultipartForm != nil && r.MultipartForm != x.r.MultipartForm {
		_ = r.MultipartForm.RemoveAll() // net/http cleans up only after the request that it made.
	}
}

// deliver sends the run's reply, or what stands for it after a failure.
func (x *exchange) deliver(outcome Outcome, run *run) (replied bool) {
	x.seen.Outcome, x.seen.Status = outcome, run.status
	if run.repliesLater {
		// It is written to this same run, which from here on holds nothing back.
		run.status, run.streams, run.limit = 0, true, 0
		return true
	}
	if run.failure == nil {
		run.send()
		run.sendTrailers()
		return true
	}
	if !errors.Is(run.failure, http.ErrAbortHandler) {
		x.fault("the handler failed", run.failure)
	}
	// Only a broken connection tells a client that the part it has is not the whole.
	if x.aborted = x.aborted || run.sending; x.aborted {
		return true
	}
	return x.refuse(outcome, handlerFailed)
}

func (r *run) Header() http.Header {
	if r.header == nil {
		r.header = r.client.Header().Clone()
	}
	return r.header
}

// adopt takes a whole response without copying it, if the handler has written nothing else.
func (r *run) adopt(response Response) bool {
	if r.status != 0 || r.header != nil || response.Header == nil || response.Status < http.StatusOK || len(response.Body) > r.limit {
		return false
	}
	r.status, r.frozen, r.body, r.adopted = response.Status, response.Header, slices.Clip(response.Body), true
	return true
}

func (r *run) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %d", status))
	}
	if r.status == 0 && status >= http.StatusOK {
		r.status, r.frozen = status, r.Header().Clone()
	}
}

func (r *run) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	size := len(r.body) + len(p)
	r.oversize = r.oversize || size > r.limit
	switch {
	case r.oversize && r.streams:
		r.send()
		r.body = nil
		return r.client.Write(p)
	case r.oversize && size > maxHeldResponse:
		r.failure = errHeldTooLarge
		return 0, r.failure
	case r.sending:
		// The client may have gone. The handler must go on, since the retry needs the whole answer.
		_, _ = r.client.Write(p)
	}
	r.body = append(r.body, p...)
	return len(p), nil
}

// Flush starts to stream, where the mode allows.
func (r *run) Flush() {
	r.WriteHeader(http.StatusOK)
	if r.streams {
		r.send()
		_ = http.NewResponseController(r.client).Flush()
	}
}

// SetWriteDeadline serves http.ResponseController. Hijacking is not offered, since it would leave no answer.
func (r *run) SetWriteDeadline(deadline time.Time) error {
	return http.NewResponseController(r.client).SetWriteDeadline(deadline)
}

// CloseNotify fires when the handler's context ends. It is deprecated, but gin's Stream panics without it.
func (r *run) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(r.ctx, func() { closed <- true })
	return closed
}

func (r *run) send() {
	if r.sending {
		return
	}
	header := r.client.Header()
	if r.streams && len(header) > 0 {
		r.inherited = header.Clone()
	}
	r.sending = true
	if !r.adopted {
		clear(header)
	}
	maps.Copy(header, r.frozen)
	r.client.WriteHeader(r.status)
	_, _ = r.client.Write(r.body)
}

func (r *run) sendTrailers() {
	announced := len(r.frozen["Trailer"]) > 0
	for name, values := range r.header {
		if announced || strings.HasPrefix(name, http.TrailerPrefix) {
			r.client.Header()[name] = values
		}
	}
}

// answer is the reply as it is stored. Outer middleware sets its own headers afresh on each retry.
func (r *run) answer() Response {
	inherited := r.inherited
	if !r.sending {
		inherited = r.client.Header()
	}
	response := Response{Status: r.status, Header: r.frozen, Body: r.body}
	unwanted := func(name string, values []string) bool {
		return !replayable(name) || slices.Equal(values, inherited[name])
	}
	for name, values := range r.frozen {
		if unwanted(name, values) {
			response.Header = maps.Clone(r.frozen)
			maps.DeleteFunc(response.Header, unwanted)
			break
		}
	}
	if r.oversize {
		return notKept(response)
	}
	return response
}

// verdict is what the handler declared, or else what its status implies.
func (r *run) verdict() verdict {
	declared := r.claim.verdict
	switch {
	case declared == noEffect:
		return noEffect
	case r.failure != nil || r.repliesLater:
		return unknownEffect
	case declared == final || declared == unknownEffect:
		return declared
	}
	switch r.status {
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound,
		http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusProxyAuthRequired, http.StatusRequestTimeout,
		http.StatusLengthRequired, http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong,
		http.StatusUnsupportedMediaType, http.StatusMisdirectedRequest, http.StatusTooEarly,
		http.StatusPreconditionRequired, http.StatusTooManyRequests, http.StatusRequestHeaderFieldsTooLarge:
		return noEffect
	case http.StatusConflict, http.StatusLocked, http.StatusServiceUnavailable:
		// Only with Retry-After do these mean "busy": a gateway also answers 503 when it loses a request midway.
		if r.frozen.Get("Retry-After") != "" {
			return noEffect
		}
	}
	if r.status >= http.StatusInternalServerError {
		return unknownEffect
	}
	return final
}
