package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

type object struct {
	ID string `json:"id"`
}

// writeRoutes also makes what the later parts read.
func (s *survey) writeRoutes(ctx context.Context) error {
	post := func(path, body string, id *string) func() error {
		return func() error {
			fill := strings.NewReplacer("{order}", uuid.NewString(), "payments/{id}", "payments/"+s.payment, "endpoints/{id}", "endpoints/"+s.endpoint)
			made, err := decode[object](s.send(ctx, http.MethodPost, fill.Replace(path), "application/json", fill.Replace(body)))
			if id != nil {
				*id = made.ID
			}
			return err
		}
	}
	const terms = `{"order_id":"{order}","amount":100,"currency":"USD","payment_method":"pm_ok"`
	charge, hold := post("/v1/payments", terms+`}`, &s.payment), post("/v1/payments", terms+`,"capture":"manual"}`, &s.payment)
	// No dispute is ever made, so the endpoint is never called.
	endpoint := `{"url":"` + s.SandboxURL + `/unused","events":["dispute.won"]}`
	removeEndpoint := func() (err error) {
		if s.endpoint != "" {
			_, err = s.send(ctx, http.MethodDelete, "/v1/webhook_endpoints/"+s.endpoint, "", "")
		}
		return err
	}
	for _, route := range []struct {
		path, body string
		prepare    func() error
		id         *string
	}{
		{path: "/v1/payments", body: terms + `}`},
		{path: "/v1/sagas", body: `{"steps":[{"name":"pay","charge":` + terms + `}}]}`, id: &s.saga},
		{path: "/v1/payments/{id}/capture", body: `{}`, prepare: hold},
		{path: "/v1/payments/{id}/cancel", body: `{}`, prepare: hold},
		{path: "/v1/payments/{id}/refunds", body: `{"amount":1}`, prepare: charge},
		{path: "/v1/webhook_endpoints", body: endpoint, prepare: removeEndpoint, id: &s.endpoint},
		{path: "/v1/webhook_endpoints/{id}", body: `{"events":["dispute.lost"]}`},
		{path: "/v1/webhook_endpoints/{id}/rotate_secret", body: `{"overlap_seconds":0}`},
	} {
		if err := s.time("POST "+route.path, route.prepare, post(route.path, route.body, route.id)); err != nil {
			return err
		}
	}
	return nil
}

// readRoutes times each GET route that the server's own spec lists, so that a new one cannot be forgotten.
func (s *survey) readRoutes(ctx context.Context) error {
	type operation struct {
		Parameters []struct {
			Name string `json:"name"`
		} `json:"parameters"`
	}
	spec, err := decode[struct {
		Paths map[string]map[string]operation `json:"paths"`
	}](s.send(ctx, http.MethodGet, "/openapi.json", "", ""))
	if err != nil {
		return err
	}
	now := time.Now().UTC().Format(time.RFC3339)
	// Nothing has that type, which is a filter's worst case.
	queries := map[string]string{"limit": "1000", "order_id": s.order, "at": now, "from": now, "subject": s.payment, "type": "dispute.won"}

	for _, route := range slices.Sorted(maps.Keys(spec.Paths)) {
		get, exists := spec.Paths[route]["get"]
		if !exists {
			continue
		}
		path, err := s.fillPath(ctx, route)
		if err != nil {
			progress("not timed: %s (%v)", route, err)
			continue
		}
		if err := s.timeGet(ctx, route, path); err != nil {
			return err
		}
		for _, parameter := range get.Parameters {
			if value, ok := queries[parameter.Name]; ok {
				if err := s.timeGet(ctx, route+"?"+parameter.Name, path+"?"+parameter.Name+"="+value); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// fillPath replaces each parameter of a route with the first id in the list above it.
func (s *survey) fillPath(ctx context.Context, route string) (string, error) {
	list, rest, found := strings.Cut(route, "/{")
	if !found {
		return route, nil
	}
	page, err := decode[struct {
		Data []object `json:"data"`
	}](s.send(ctx, http.MethodGet, list, "", ""))
	if err != nil || len(page.Data) == 0 {
		return "", fmt.Errorf("%s lists nothing", list)
	}
	_, rest, _ = strings.Cut(rest, "}")
	return s.fillPath(ctx, list+"/"+page.Data[0].ID+rest)
}
