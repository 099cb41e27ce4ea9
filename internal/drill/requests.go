package drill

import (
	"cmp"
	"context"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/internal/backoff"
)

// clientTimeout is above the 2 s within which a healthy node answers, and below a freeze.
const clientTimeout = 3 * time.Second

type response struct {
	status     int
	retryAfter bool
	body       []byte
}

// call makes one request of any node.
func (s *stage) call(ctx context.Context, method, path string, header http.Header, body io.Reader) (response, error) {
	url, err := s.anyNode()
	if err != nil {
		return response{}, err
	}
	request, err := http.NewRequestWithContext(ctx, method, url+path, body)
	if err != nil {
		return response{}, err
	}
	request.Header = header
	reply, err := s.http.Do(request)
	if err != nil {
		return response{}, err
	}
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	return response{reply.StatusCode, reply.Header.Get("Retry-After") != "", content}, err
}

// request is one intent of a client. It is sent as often as it takes.
type request struct {
	path, key, body string
	// reused says that the key has been answered for another body.
	reused bool
}

// try sends a request once, and notes what it is told.
func (v *visit) try(ctx context.Context, r request, timeout time.Duration) (told answer) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	v.requests.Add(1)
	got, err := v.call(ctx, http.MethodPost, r.path, v.shop.header(r.key), strings.NewReader(r.body))
	if err != nil || got.status == http.StatusServiceUnavailable {
		return answer{}
	}
	told = answer{Path: r.path, Key: r.key, Reused: r.reused, Status: got.status}
	if got.status < http.StatusBadRequest {
		err = json.Unmarshal(got.body, &told.About)
	} else {
		var problem struct {
			Code    string `json:"code"`
			Payment object `json:"payment"`
			Refund  object `json:"refund"`
		}
		err = json.Unmarshal(got.body, &problem)
		told.Code, told.About = problem.Code, cmp.Or(problem.Refund, problem.Payment)
	}
	told.Unreadable = err != nil
	if told.Final = got.status != http.StatusAccepted && got.status < http.StatusInternalServerError && !got.retryAfter; told.Final {
		told.Body = sha256.Sum256(got.body)
	}
	v.note(told)
	return told
}

// settle repeats a request until it has a final answer, as a client must. It retries sooner than it is asked to.
func (v *visit) settle(ctx context.Context, r request) answer {
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		told := v.try(ctx, r, clientTimeout)
		if told.Status == http.StatusAccepted {
			v.meanwhile(ctx, told.About)
		}
		if told.Final || !backoff.Sleep(ctx, pause/2+rand.N(pause/2)) {
			return told
		}
	}
}
