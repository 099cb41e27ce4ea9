package main

import (
	"context"
	"errors"
	"net/http"
	"os/exec"
	"strings"
	"time"

	"github.com/google/uuid"
)

// fill puts the survey's objects into a page's path or a command line.
func (s *survey) fill(text string) string {
	return strings.NewReplacer("MERCHANT", s.merchant, "PAYMENT", s.payment, "SAGA", s.saga, "ENDPOINT", s.endpoint,
		"ORDER", s.order, "KEY", s.key, "NOW", time.Now().UTC().Format(time.RFC3339)).Replace(text)
}

func (s *survey) pages(ctx context.Context) error {
	events, err := decode[struct {
		Data []struct {
			Merchant string `json:"merchant"`
		} `json:"data"`
	}](s.send(ctx, http.MethodGet, "/v1/events?limit=1", "", ""))
	if err != nil {
		return err
	}
	s.merchant = events.Data[0].Merchant
	link, err := decode[struct {
		URL string `json:"url"`
	}](s.Semel(ctx, "operator", "add", uuid.NewString(), "--role=viewer", "--public-url="+s.server.URL(), "--json"))
	if err != nil {
		return err
	}
	welcome := strings.TrimPrefix(link.URL, s.server.URL())
	if _, err := s.send(ctx, http.MethodPost, welcome, "application/x-www-form-urlencoded", "once="+uuid.NewString()); err != nil {
		return err
	}
	for _, page := range []string{
		"", "?period=month", "attention", "merchants", "operators", "search?q=ORDER", "search?q=KEY", "search?q=nothing",
		"search?q=nothing&merchant=MERCHANT", "payments/PAYMENT", "sagas/SAGA",
		"merchants/MERCHANT/payments", "merchants/MERCHANT/sagas", "merchants/MERCHANT/audit", "merchants/MERCHANT/balances",
		"merchants/MERCHANT/statements", "merchants/MERCHANT/discrepancies", "merchants/MERCHANT/webhooks", "merchants/MERCHANT/webhooks/ENDPOINT",
	} {
		if err := s.timeGet(ctx, "/console/"+page, "/console/"+s.fill(page)); err != nil {
			return err
		}
	}
	return nil
}

// commands counts each from its start to its exit.
func (s *survey) commands(ctx context.Context) error {
	for _, line := range []string{
		"status", "doctor", "search ORDER", "timeline PAYMENT", "payment show PAYMENT", "payment recheck PAYMENT", "payment doubtful",
		"saga show SAGA", "saga list", "merchant list", "merchant create Another", "key list --merchant MERCHANT", "operator list",
		"webhook list --merchant MERCHANT", "discrepancy list --merchant MERCHANT",
		"ledger balances --merchant MERCHANT", "ledger entries --merchant MERCHANT", "ledger trace PAYMENT", "ledger seal --merchant MERCHANT",
		"audit export --merchant MERCHANT --from NOW", "ledger export --merchant MERCHANT", "verify",
	} {
		err := s.time("semel "+line, nil, func() error {
			_, err := s.Semel(ctx, strings.Fields(s.fill(line))...)
			if _, finished := errors.AsType[*exec.ExitError](err); finished && line == "doctor" {
				return nil // It finds fault with a benchmark's set-up.
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
