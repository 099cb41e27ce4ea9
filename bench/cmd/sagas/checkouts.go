package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/rig"
)

// checkouts wraps each payment in a saga.
type checkouts struct {
	*load.Payments
	participantsURL string
}

const definition = `{"input":{"sku":"mug-blue","quantity":2,"customer":"buyer-%d"},"steps":[` +
	`{"name":"order","url":"%[2]s/orders","compensate_url":"%[2]s/orders/cancel"},{"name":"pay","authorize":%[3]s},` +
	`{"name":"stock","url":"%[2]s/stock","compensate_url":"%[2]s/stock/return"},{"name":"capture","capture":"pay"}]}`

func (c checkouts) Next(request *load.Request) {
	c.Payments.Next(request)
	request.Path, request.Body = "/v1/sagas", fmt.Appendf(request.Body[:0], definition, request.Serial, c.participantsURL, string(request.Body))
}

func (c checkouts) Counts(request *load.Request, reply load.Reply) bool {
	return bytes.Contains(reply.Body, []byte(`"status":"completed"`)) && c.Payments.Counts(request, reply)
}

// checkParticipants fails unless each service was called for every completed checkout.
func (c checkouts) checkParticipants(ctx context.Context) error {
	var counts bytes.Buffer
	if err := rig.Get(ctx, c.participantsURL+"/calls", "", &counts); err != nil {
		return err
	}
	var orders, stock int
	if _, err := fmt.Fscan(&counts, &orders, &stock); err != nil {
		return err
	}
	if completed := len(c.Acknowledged()); min(orders, stock) < completed {
		return fmt.Errorf("%d checkouts completed, with %d orders and %d takings of stock", completed, orders, stock)
	}
	return nil
}

// participants stand in for a shop's services, whose own work is not what is measured.
type participants struct{ Listen string }

func (p *participants) Run() error {
	var orders, stock atomic.Int64
	mux := http.NewServeMux()
	for path, calls := range map[string]*atomic.Int64{"POST /orders": &orders, "POST /stock": &stock} {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"id":%d}`, calls.Add(1))
		})
	}
	mux.HandleFunc("GET /calls", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, orders.Load(), stock.Load()) })
	return listen(p.Listen, mux)
}
