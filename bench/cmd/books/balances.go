package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
)

// Of every ten entries, the first is a refund of 100 and the rest are captures of 1,000. Each ten have one of three currencies.
const fillLedger = `, entries AS (
	SELECT *, CASE n % 10 WHEN 1 THEN 100 ELSE 1000 END::bigint AS amount, (ARRAY['USD', 'EUR', 'KRW'])[(n - 1) / 10 % 3 + 1] AS currency,
	       CASE n % 10 WHEN 1 THEN 4200 ELSE 1100 END::smallint AS debit, CASE n % 10 WHEN 1 THEN 1100 ELSE 4100 END::smallint AS credit,
	       CASE n % 10 WHEN 1 THEN 'refund' ELSE 'capture' END AS kind
	FROM seeds)` + insertEntries

type balances struct {
	rigFlags
	Entries int `default:"10000000"`
	Reads   int `default:"1000"`
}

func (b *balances) Run(ctx context.Context) error {
	table := report.Table{Title: "Balances at a past time", Method: fmt.Sprintf(
		"%d requests of GET /v1/balances, one at a time, each at a random entry's time. Every answer is checked against the closed form.", b.Reads)}
	return b.measure(ctx, table, func(r *rig.Rig, table *report.Table) error {
		return withShop(ctx, r, fmt.Sprint("ledger_", b.Entries), fillLedger, b.Entries, func(s shop) error {
			if b.Prepare {
				return nil
			}
			server, err := s.Serve(ctx)
			if err != nil {
				return err
			}
			times := make(load.Latencies, b.Reads)
			for i := range times {
				if times[i], err = readBalance(ctx, server.URL(), s.APIKey, 1+rand.IntN(b.Entries)); err != nil {
					return err
				}
			}
			slices.Sort(times)
			table.Add(report.Number(float64(b.Entries))+" entries", report.Figure{Name: "p50 ms", Value: times.Percentile(50)},
				report.Figure{Name: "p99 ms", Value: times.Percentile(99)}, report.Figure{Name: "max ms", Value: times.Percentile(100)})
			return nil
		})
	})
}

func readBalance(ctx context.Context, url, apiKey string, n int) (time.Duration, error) {
	var body bytes.Buffer
	started := time.Now()
	if err := rig.Get(ctx, url+"/v1/balances?at="+timeOf(n).Format(time.RFC3339Nano), apiKey, &body); err != nil {
		return 0, err
	}
	took := time.Since(started)
	var answer struct {
		Data []struct {
			Account string `json:"account"`
			Balance int    `json:"balance"`
		} `json:"data"`
	}
	if err := json.Unmarshal(body.Bytes(), &answer); err != nil {
		return 0, err
	}
	refunds := (n + 9) / 10
	left := 1000*(n-refunds) - 100*refunds
	for _, balance := range answer.Data {
		if balance.Account == "assets:processor" {
			left -= balance.Balance
		}
	}
	if left != 0 {
		return 0, fmt.Errorf("the balance after entry %d is out by %d", n, left)
	}
	return took, nil
}
