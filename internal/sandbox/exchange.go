package sandbox

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	requestBytesMax = 1 << 20
	// hangMax ends a hanging call whose caller never gives up.
	hangMax = 5 * time.Minute
)

// lenientText keeps a caller's bad bytes from making a reply or the log unwritable.
var lenientText = jsontext.AllowInvalidUTF8(true)

// reply is an HTTP answer with a JSON body.
type reply struct {
	Status int    `json:"status"`
	Body   []byte `json:"body"`
}

func answer[Body any](status int, body Body) reply { return reply{status, encode(body)} }

func encode[Body any](body Body) jsontext.Value {
	encoded, err := json.Marshal(body, lenientText)
	if err != nil {
		panic(err) // Every body is one of our own types.
	}
	return encoded
}

var jsonContentType = []string{"application/json"}

func (r reply) write(w http.ResponseWriter) {
	w.Header()["Content-Type"] = jsonContentType
	if r.Status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(r.Status)
	_, _ = w.Write(r.Body) // A caller that has gone is its own problem.
}

// dialect is how one face treats keys and words its errors.
type dialect struct {
	inUse, throttled, broken reply
	// mismatch answers a key that comes back with another request. Without it the first reply is replayed.
	mismatch reply
	// stores says which replies are remembered.
	stores func(status int) bool
}

// exchange is one request, as far as keys and faults care.
type exchange struct {
	kind CallKind
	// subject is an id or reference of the payment, and orderID its order if it does not exist yet.
	subject, orderID string
	// method is the payment method, on a request that tries one.
	method string
	// key is empty for a request without one. It includes whatever the face scopes keys by.
	key  string
	body []byte
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength >= 0 && r.ContentLength <= requestBytesMax {
		body := make([]byte, r.ContentLength)
		_, err := io.ReadFull(r.Body, body)
		return body, err
	}
	return io.ReadAll(http.MaxBytesReader(w, r.Body, requestBytesMax))
}

// readJSON takes an empty body for an empty object.
func readJSON[Body any](w http.ResponseWriter, r *http.Request) (in Body, raw []byte, err error) {
	if raw, err = readBody(w, r); err == nil && len(raw) > 0 {
		err = json.Unmarshal(raw, &in)
	}
	return in, raw, err
}

// scopedKey keeps an absent key absent.
func scopedKey(scope, key string) string {
	if key == "" {
		return ""
	}
	return scope + " " + key
}

// serve passes a request through the network's faults and the key store to run.
func (s *Sandbox) serve(w http.ResponseWriter, r *http.Request, d *dialect, x exchange, run func(*tx) reply) {
	fault, trap, latency := s.pickFault(x)
	if latency > 0 && !s.sleep(latency) {
		panic(http.ErrAbortHandler)
	}
	switch fault {
	case DropRequest:
		panic(http.ErrAbortHandler)
	case Throttle:
		d.throttled.write(w)
		return
	case HoldRequest:
		trap.wait(s.open)
	case Late:
		select {
		case <-r.Context().Done():
		case <-s.open.Done():
		case <-time.After(hangMax):
		}
		s.sleep(s.options.LateBy)
	case Fail:
		run = func(*tx) reply { return d.broken }
	case FailAfter:
		inner := run
		run = func(t *tx) reply { inner(t); return d.broken }
	}

	result, replayed := s.once(d, x, digestOf(r.URL.Path+"\x00"+string(x.body)), fault, run)

	if fault == DropReply || x.method == MethodLostReply && !replayed && result.Status < http.StatusBadRequest {
		panic(http.ErrAbortHandler)
	}
	if fault == HoldReply {
		trap.wait(s.open)
	}
	if replayed {
		w.Header().Set("Idempotent-Replayed", "true")
	}
	result.write(w)
}

// once runs a request unless its key has an answer or is in use.
func (s *Sandbox) once(d *dialect, x exchange, request digest, fault Fault, run func(*tx) reply) (result reply, replayed bool) {
	key := digestOf(x.key)
	finish := func(t *tx) error {
		t.refusing = fault == Refuse
		if result = run(t); x.key != "" && fault != ForgetKey && d.stores(result.Status) {
			t.record.Key = &keyRecord{key, storedReply{request, t.now.UnixMilli(), result}}
			t.keys.put(key, t.record.Key.Stored, t.now.Add(-s.options.KeyRetention))
		}
		return nil
	}
	err := s.update(func(t *tx) error {
		stored, found := t.keys.get(key, t.now.Add(-s.options.KeyRetention))
		switch {
		case found && stored.Request != request && d.mismatch.Status != 0:
			result = d.mismatch
		case found:
			result, replayed = stored.Reply, true
		case t.keys.running[key]:
			result = d.inUse
		case x.method == MethodSlow || fault == Slow:
			t.keys.running[key] = x.key != ""
			return errSlow
		default:
			return finish(t)
		}
		return nil
	})
	if errors.Is(err, errSlow) {
		s.sleep(s.options.SlowBy)
		err = s.update(func(t *tx) error {
			delete(t.keys.running, key)
			return finish(t)
		})
	}
	if err != nil {
		return d.broken, false
	}
	return result, replayed
}

var errSlow = errors.New("the request holds its key, and runs later")
