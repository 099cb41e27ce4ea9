package main

import (
	"context"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/inbox"
)

const schema = `
	SELECT pg_advisory_xact_lock(hashtext('settlement'));
	CREATE SCHEMA IF NOT EXISTS settlement;
	-- What each capture, refund and dispute counts for at present.
	CREATE TABLE IF NOT EXISTS settlement.items (id text PRIMARY KEY, sequence integer NOT NULL, amount bigint NOT NULL);
	-- A line for each event, with what it changed. Nothing but the inbox keeps an event from getting two.
	CREATE TABLE IF NOT EXISTS settlement.lines (
		number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, event text NOT NULL, payment text NOT NULL,
		sequence integer NOT NULL, kind text NOT NULL, currency text NOT NULL, change bigint NOT NULL);
	CREATE OR REPLACE VIEW settlement.totals AS
		SELECT currency, coalesce(sum(change) FILTER (WHERE kind = 'payment'), 0) AS captured,
		       coalesce(-sum(change) FILTER (WHERE kind = 'refund'), 0) AS refunded,
		       coalesce(-sum(change) FILTER (WHERE kind = 'dispute'), 0) AS disputed, sum(change) AS due
		FROM settlement.lines GROUP BY currency`

// object is the part of a payment, refund or dispute that settlement needs.
type object struct {
	ID                 string `json:"id"`
	ProcessorReference string `json:"processor_reference"`
	Status             string `json:"status"`
	Currency           string `json:"currency"`
	Amount             int64  `json:"amount"`
	AmountCaptured     int64  `json:"amount_captured"`
}

// worth is what the object adds to the money that is due from the processor.
func (o object) worth(kind string) int64 {
	switch {
	case kind == "payment":
		return o.AmountCaptured
	case kind == "refund" && o.Status == "succeeded", kind == "dispute" && o.Status != "won":
		return -o.Amount
	}
	return 0
}

// settle books one event. The inbox runs it once, and never beside another event of the same payment.
func settle(ctx context.Context, tx pgx.Tx, event inbox.Event) error {
	kind, _, _ := strings.Cut(event.Type, ".")
	if kind != "payment" && kind != "refund" && kind != "dispute" {
		return nil
	}
	var o object
	if err := json.Unmarshal(event.Data, &o); err != nil {
		return err
	}
	if kind == "dispute" {
		o.ID = event.Subject + "/" + o.ProcessorReference
	}
	var sequence int
	var before int64
	if err := tx.QueryRow(ctx, `SELECT coalesce(max(sequence), 0), coalesce(max(amount), 0) FROM settlement.items WHERE id = $1`, o.ID).Scan(&sequence, &before); err != nil {
		return err
	}
	// A retried webhook can arrive after a later one. It still counts if that was about another of the payment's parts.
	after := o.worth(kind)
	if event.Stale() && sequence > event.Sequence {
		after = before
	}
	_, err := tx.Exec(ctx, `
		WITH item AS (INSERT INTO settlement.items VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET sequence = $2, amount = $3)
		INSERT INTO settlement.lines (event, payment, sequence, kind, currency, change) VALUES ($4, $5, $6, $7, $8, $9)`,
		o.ID, max(sequence, event.Sequence), after, event.ID, event.Subject, event.Sequence, kind, o.Currency, after-before)
	return err
}
