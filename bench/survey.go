package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
)

// survey times each thing that a shop or an operator can ask for, one at a time.
type survey struct {
	*trial
	client http.Client
	// What the routes, pages and commands are asked about.
	merchant, order, payment, key, saga, endpoint string
}

func (t *trial) survey(ctx context.Context) error {
	jar, err := cookiejar.New(nil)
	if err != nil {
		return err
	}
	s := &survey{trial: t, client: http.Client{Jar: jar}, order: t.payments.Acknowledged()[0]}
	for _, part := range []func(context.Context) error{s.writeRoutes, s.readRoutes, s.pages, s.commands} {
		if err := part(ctx); err != nil {
			return err
		}
	}
	return nil
}

// time repeats work as often as the plan allows, and at least once. prepare, if any, runs untimed before each.
func (s *survey) time(name string, prepare, work func() error) error {
	var took load.Latencies
	for began := time.Now(); len(took) < s.scenario.plan.Requests && time.Since(began) < s.scenario.plan.Duration; {
		if prepare != nil {
			if err := prepare(); err != nil {
				return fmt.Errorf("before %s: %w", name, err)
			}
		}
		started := time.Now()
		if err := work(); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		took = append(took, time.Since(started))
	}
	slices.Sort(took)
	s.table.Add("`"+name+"`", report.Figure{Name: s.system.label + ": p50 ms", Value: took.Percentile(50)},
		report.Figure{Name: s.system.label + ": slowest ms", Value: took.Percentile(100)})
	return nil
}

// send fails unless the reply is a success. Each request has the merchant's API key and a new idempotency key.
func (s *survey) send(ctx context.Context, method, path, contentType, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.server.URL()+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + s.apiKeys[0]}, "Content-Type": {contentType}, "Idempotency-Key": {uuid.NewString()}}
	if path == "/v1/payments" && method == http.MethodPost {
		s.key = request.Header.Get("Idempotency-Key")
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode/100 != 2 || strings.HasSuffix(response.Request.URL.Path, "/sign-in")) {
		err = fmt.Errorf("%s from %s: %.300s", response.Status, response.Request.URL.Path, reply)
	}
	return reply, err
}

func (s *survey) timeGet(ctx context.Context, name, path string) error {
	return s.time("GET "+name, nil, func() error {
		_, err := s.send(ctx, http.MethodGet, path, "", "")
		return err
	})
}

// decode reads the JSON that a request or a command has returned.
func decode[Value any](output []byte, err error) (value Value, _ error) {
	if err == nil {
		err = json.Unmarshal(output, &value)
	}
	return value, err
}
