package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/valyala/fasthttp"

	"github.com/semel/semel/bench/internal/report"
)

// besideSubscriber takes payments while a webhook endpoint, in the generator's process, gets every event.
func (t *trial) besideSubscriber(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	var delivered atomic.Int64
	go func() { _ = fasthttp.Serve(listener, func(*fasthttp.RequestCtx) { delivered.Add(1) }) }()
	s := survey{trial: t}
	if _, err := s.send(ctx, http.MethodPost, "/v1/webhook_endpoints", "application/json", fmt.Sprintf(`{"url":"http://%s/"}`, listener.Addr())); err != nil {
		return err
	}
	m, err := t.measure(ctx, t.scenario.plan, t.payments)
	t.record("", m.Speed(paymentsHeading), []report.Figure{{Name: "deliveries a second", Value: float64(delivered.Load()) / m.Elapsed.Seconds()}}, m.Cost())
	return err
}
