package drill

import (
	"maps"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/inbox"
)

// services stands for the shops' own servers: a receiver of events, and the participants of their sagas.
type services struct {
	url string
	// flaky makes them fail some calls, before or after the work.
	flaky atomic.Bool

	mu sync.Mutex
	// events holds what was received, by id.
	events map[string]event
	// steps holds, by step key, whether a step's work stands. One that is false can never run.
	steps map[string]bool
	// work counts, by order, the steps whose work stands.
	work map[string]int
}

type event struct {
	ID      string `json:"id"`
	Subject string `json:"subject"`
	Type    string `json:"type"`
}

type sagaInput struct {
	Order string `json:"order"`
	// Refuse names the step that says no.
	Refuse string `json:"refuse"`
}

func newServices() *services {
	return &services{events: map[string]event{}, steps: map[string]bool{}, work: map[string]int{}}
}

func (s *services) handler() http.Handler {
	mux := http.NewServeMux()
	route(s, mux, "POST /events", func(e event) int {
		s.events[e.ID] = e
		return http.StatusNoContent
	})
	route(s, mux, "POST /step", func(call inbox.Call[sagaInput]) int {
		stands, seen := s.steps[call.StepKey]
		if seen && !stands || call.Step == call.Input.Refuse {
			return http.StatusGone
		}
		if !seen {
			s.steps[call.StepKey] = true
			s.work[call.Input.Order]++
		}
		return http.StatusNoContent
	})
	route(s, mux, "POST /undo", func(call inbox.Call[sagaInput]) int {
		if s.steps[call.StepKey] {
			s.work[call.Input.Order]--
		}
		s.steps[call.StepKey] = false
		return http.StatusNoContent
	})
	return mux
}

func route[Body any](s *services, mux *http.ServeMux, pattern string, work func(Body) (status int)) {
	fails := func() bool { return s.flaky.Load() && rand.IntN(20) == 0 }
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		var body Body
		if json.UnmarshalRead(r.Body, &body) != nil || fails() {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		s.mu.Lock()
		status := work(body)
		s.mu.Unlock()
		if fails() {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(status)
	})
}

func (s *services) snapshot() (events map[string]event, work map[string]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.events), maps.Clone(s.work)
}

func (s *services) received() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.events)
}
