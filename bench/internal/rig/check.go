package rig

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/bench/internal/load"
)

// CapturedBySemel lists the order of each captured payment in Semel's tables, for Check.
const CapturedBySemel = `SELECT order_id FROM semel.payment_overview WHERE status = 'captured' AND starts_with(order_id, $1)`

// Check fails unless each acknowledged payment is stored once and was captured once by the sandbox, and no other
// order was captured twice. The query lists the order ids of captured payments that start with $1.
func (s *Stage) Check(ctx context.Context, payments *load.Payments, query string) error {
	stored := map[string]int{}
	var order string
	rows, _ := s.DB.Query(ctx, query, payments.OrderPrefix())
	if _, err := pgx.ForEachRow(rows, []any{&order}, func() error { stored[order]++; return nil }); err != nil {
		return fmt.Errorf("list stored payments: %w", err)
	}
	captures, err := s.captures(ctx, payments.OrderPrefix())
	if err != nil {
		return fmt.Errorf("list the sandbox's effects: %w", err)
	}
	return compare(payments.Acknowledged(), stored, captures)
}

func compare(acknowledged []string, stored, captures map[string]int) error {
	for _, order := range acknowledged {
		if stored[order] != 1 || captures[order] != 1 {
			return fmt.Errorf("%s was acknowledged, but has %d stored payments and %d captures at the sandbox",
				order, stored[order], captures[order])
		}
	}
	for order, count := range captures {
		if count > 1 {
			return fmt.Errorf("%s was captured %d times at the sandbox", order, count)
		}
	}
	return nil
}

// captures counts by order. It streams, since a soak leaves millions of effects.
func (s *Stage) captures(ctx context.Context, orderPrefix string) (map[string]int, error) {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(Get(ctx, s.SandboxURL+"/effects", "", writer)) }()

	counts, decoder := map[string]int{}, jsontext.NewDecoder(reader)
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	for decoder.PeekKind() != ']' {
		var effect struct {
			Kind    string `json:"kind"`
			OrderID string `json:"order_id"`
		}
		if err := json.UnmarshalDecode(decoder, &effect); err != nil {
			return nil, err
		}
		if effect.Kind == "capture" && strings.HasPrefix(effect.OrderID, orderPrefix) {
			counts[effect.OrderID]++
		}
	}
	return counts, nil
}
