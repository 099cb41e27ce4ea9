package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/rig"
)

// reads times each GET route that the server's own spec lists, so that a new route cannot be forgotten.
func (t *trial) reads(ctx context.Context) error {
	var spec struct {
		Paths map[string]struct {
			Get *struct {
				Parameters []struct {
					Name string `json:"name"`
				} `json:"parameters"`
			} `json:"get"`
		} `json:"paths"`
	}
	if err := t.getJSON(ctx, "/openapi.json", &spec); err != nil {
		return err
	}
	order := t.payments.Acknowledged()[0]
	if err := t.makeThingsToRead(ctx, order); err != nil {
		return err
	}
	queries := map[string]string{"limit": "1000", "order_id": order, "at": time.Now().UTC().Format(time.RFC3339)}

	for _, route := range slices.Sorted(maps.Keys(spec.Paths)) {
		get := spec.Paths[route].Get
		if get == nil {
			continue
		}
		path, err := t.fillPath(ctx, route)
		if err != nil {
			t.table.Method += fmt.Sprintf(" Not timed: %s (%v).", route, err)
			continue
		}
		if err := t.timeRead(ctx, route, path); err != nil {
			return err
		}
		for _, parameter := range get.Parameters {
			if value, ok := queries[parameter.Name]; ok {
				if err := t.timeRead(ctx, route+"?"+parameter.Name, path+"?"+parameter.Name+"="+value); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (t *trial) makeThingsToRead(ctx context.Context, order string) error {
	charge := `{"order_id":"saga-` + order + `","amount":100,"currency":"USD","payment_method":"pm_ok"}`
	if err := t.post(ctx, "/v1/sagas", `{"steps":[{"name":"pay","charge":`+charge+`}]}`); err != nil {
		return err
	}
	// No dispute is ever made, so the endpoint is never called.
	if err := t.post(ctx, "/v1/webhook_endpoints", `{"url":"`+t.SandboxURL+`/unused","events":["dispute.won"]}`); err != nil {
		return err
	}
	refunds, err := t.fillPath(ctx, "/v1/payments/{id}/refunds")
	if err != nil {
		return err
	}
	return t.post(ctx, refunds, `{"amount":1}`)
}

func (t *trial) timeRead(ctx context.Context, name, path string) error {
	m, err := t.measure(ctx, t.scenario.plan, load.Fixed{Method: http.MethodGet, Path: path, APIKey: t.apiKeys[0]})
	t.record("`"+name+"`", m.Latency())
	return err
}

// fillPath replaces each parameter of a route with the first id in the list above it.
func (t *trial) fillPath(ctx context.Context, route string) (string, error) {
	list, rest, found := strings.Cut(route, "/{")
	if !found {
		return route, nil
	}
	var page struct {
		Data []struct {
			ID string `json:"id"`
		} `json:"data"`
	}
	if err := t.getJSON(ctx, list, &page); err != nil || len(page.Data) == 0 {
		return "", fmt.Errorf("%s lists nothing", list)
	}
	_, rest, _ = strings.Cut(rest, "}")
	return t.fillPath(ctx, list+"/"+page.Data[0].ID+rest)
}

func (t *trial) getJSON(ctx context.Context, path string, into any) error {
	var body bytes.Buffer
	if err := rig.Get(ctx, t.server.URL()+path, t.apiKeys[0], &body); err != nil {
		return err
	}
	return json.Unmarshal(body.Bytes(), into)
}

func (t *trial) post(ctx context.Context, path, body string) error {
	request := load.Fixed{Method: http.MethodPost, Path: path, APIKey: t.apiKeys[0], Key: []byte(uuid.NewString()), Body: []byte(body)}
	result, err := load.Run(ctx, load.Plan{Addr: t.server.Addr, Connections: 1, Duration: time.Minute, Requests: 1}, request)
	if err == nil && result.Missed() > 0 {
		err = fmt.Errorf("POST %s: %s", path, result.Surprise)
	}
	return err
}
