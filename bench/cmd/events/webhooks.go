package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/semel/semel/bench/internal/report"
)

// receiver counts the distinct, well-signed deliveries to its endpoints.
type receiver struct {
	delay time.Duration

	mu          sync.Mutex
	verifiers   map[string]*standardwebhooks.Webhook
	seen        map[string]bool
	first, last time.Time
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	time.Sleep(r.delay)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.verifiers[request.URL.Path].Verify(body, request.Header) != nil {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	if r.last = time.Now(); r.first.IsZero() {
		r.first = r.last
	}
	r.seen[request.URL.Path+request.Header.Get("Webhook-Id")] = true
}

func (s *shop) webhooks(ctx context.Context) (*report.Table, error) {
	table := &report.Table{
		Title:  "Webhook deliveries",
		Method: "Endpoints catch up on a backlog over loopback HTTP. The receiver verifies each signature with the Standard Webhooks library, and every attempt is logged durably.",
	}
	deliveries := s.Backlog / 5
	for range s.Rounds {
		for _, c := range []struct {
			row                   string
			endpoints, deliveries int
			delay                 time.Duration
		}{
			{"1 endpoint", 1, deliveries, 0},
			{"20 endpoints that answer in 50 ms", 20, deliveries, 50 * time.Millisecond},
			{"1 endpoint that answers in 50 ms", 1, deliveries / 20, 50 * time.Millisecond},
		} {
			rate, err := s.timeWebhooks(ctx, c.endpoints, c.deliveries/c.endpoints, c.delay)
			if err != nil {
				return nil, err
			}
			log.Print(c.row, " ", rate)
			table.Add(c.row, report.Figure{Name: "deliveries/s", Value: rate}, report.Figure{Name: "deliveries", Value: float64(c.deliveries)})
		}
	}
	return table, nil
}

func (s *shop) timeWebhooks(ctx context.Context, endpoints, events int, delay time.Duration) (perSecond float64, err error) {
	r := &receiver{delay: delay, verifiers: map[string]*standardwebhooks.Webhook{}, seen: map[string]bool{}}
	server := httptest.NewServer(r)
	defer server.Close()
	for n := range endpoints {
		path := fmt.Sprintf("/%d/", n)
		printed, err := s.Stage.Semel(ctx, "webhook", "add", server.URL+path, "--merchant="+s.ID, "--json")
		var endpoint struct {
			Secret string `json:"secret"`
		}
		if err == nil {
			err = json.Unmarshal(printed, &endpoint)
		}
		if err == nil {
			r.verifiers[path], err = standardwebhooks.NewWebhook(endpoint.Secret)
		}
		if err != nil {
			return 0, err
		}
	}
	set := func(change string) error {
		_, err := s.DB.Exec(ctx, `UPDATE semel.webhook_endpoints SET `+change)
		return err
	}
	// The endpoints wait while the backlog is made, and then start together.
	if err := errors.Join(set(`paused_until = now() + '1 hour'`), s.fill(ctx, events), set(`paused_until = NULL`)); err != nil {
		return 0, err
	}
	err = await(ctx, "every delivery has come", func() (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		perSecond = float64(len(r.seen)) / r.last.Sub(r.first).Seconds()
		return len(r.seen) == endpoints*events, nil
	})
	return perSecond, errors.Join(err, set(`disabled = 'measured', version = version + 1`))
}
