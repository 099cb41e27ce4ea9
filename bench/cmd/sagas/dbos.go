package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/catalog"
	"github.com/semel/semel/internal/tuning"
)

// The least that a shop must keep: one payment for each order, and its ledger entry and event.
const (
	schema = `
		CREATE TABLE payments (order_id text PRIMARY KEY, amount bigint, currency text, status text, processor_reference text);
		CREATE TABLE ledger_entries (id bigserial PRIMARY KEY, order_id text, debit text, credit text, amount bigint, currency text);
		CREATE TABLE events (id bigserial PRIMARY KEY, type text, data json)`
	insertPayment = `INSERT INTO payments VALUES ($1, $2, $3, 'processing')`
	recordCapture = `
		WITH paid AS (UPDATE payments SET status = 'captured', processor_reference = $2 WHERE order_id = $1 RETURNING *),
		entry AS (INSERT INTO ledger_entries (order_id, debit, credit, amount, currency) SELECT order_id, 'processor', 'sales', amount, currency FROM paid)
		INSERT INTO events (type, data) SELECT 'payment.captured', to_json(paid) FROM paid`
	// A workflow's id is its order's.
	capturedByDBOS = `SELECT workflow_uuid FROM dbos.workflow_status WHERE status = 'SUCCESS' AND starts_with(workflow_uuid, $1)`
)

// dbosServer runs the checkout as a DBOS workflow of four steps, with Semel's own HTTP client and sandbox adapter.
// It has no API keys, encryption or audit log, and no compensations, which a successful checkout never reaches.
type dbosServer struct {
	Listen, DatabaseURL, SandboxURL string
	Pool                            int32
	// Bare leaves out the two transactions that keep the payment.
	Bare bool

	source  *dbos.DataSource
	sandbox processor.Adapter
	client  *egress.Client
	secrets []egress.Secret
}

// checkout is a workflow's input.
type checkout struct {
	Input              jsontext.Value
	OrderURL, StockURL string
	Payment            order
}

type order struct {
	ID       string         `json:"order_id"`
	Amount   int64          `json:"amount"`
	Currency money.Currency `json:"currency"`
	Method   string         `json:"payment_method"`
}

func (s *dbosServer) Run(ctx context.Context) error {
	defer tuning.WaitForTurn()()
	config, err := pgxpool.ParseConfig(s.DatabaseURL)
	if err != nil {
		return err
	}
	config.MaxConns, config.MinConns, config.ConnConfig.DialFunc = s.Pool, s.Pool, tuning.Dialer(config.ConnConfig.DialFunc)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, schema); err != nil {
		return err
	}
	s.client, s.secrets = egress.New(egress.Policy{TestLoopback: true}), []egress.Secret{egress.NewSecret()}
	if s.sandbox, err = catalog.New("sandbox", processor.Config{BaseURL: s.SandboxURL, Secret: "baseline", Timeout: 30 * time.Second}); err != nil {
		return err
	}
	runtime, err := dbos.NewContext(ctx, dbos.Config{
		AppName: "checkout", SystemDBPool: pool, Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		return err
	}
	if s.source, err = dbos.NewDataSource(runtime, pool); err != nil {
		return err
	}
	workflow := s.workflow
	dbos.RegisterWorkflow(runtime, workflow)
	if err := dbos.Launch(runtime); err != nil {
		return err
	}
	run := func(r *http.Request) (string, error) {
		c, err := readCheckout(r)
		if err != nil {
			return "", err
		}
		handle, err := dbos.RunWorkflow(runtime, workflow, c, dbos.WithWorkflowID(c.Payment.ID))
		if err != nil {
			return "", err
		}
		return handle.GetResult()
	}
	return listen(s.Listen, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reference, err := run(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"status":"completed","payment":{"status":"captured","processor_reference":%q}}`, reference)
	}))
}

func readCheckout(r *http.Request) (checkout, error) {
	var body struct {
		Input jsontext.Value `json:"input"`
		Steps [4]struct {
			URL       string `json:"url"`
			Authorize order  `json:"authorize"`
		} `json:"steps"`
	}
	err := json.UnmarshalRead(r.Body, &body)
	return checkout{Input: body.Input, OrderURL: body.Steps[0].URL, Payment: body.Steps[1].Authorize, StockURL: body.Steps[2].URL}, err
}

func (s *dbosServer) workflow(ctx dbos.Context, c checkout) (reference string, err error) {
	o := c.Payment
	if err := errors.Join(s.post(ctx, c.OrderURL, c), s.keep(ctx, insertPayment, o.ID, o.Amount, o.Currency)); err != nil {
		return "", err
	}
	if reference, err = s.send(ctx, o, payment.Authorize, "", payment.FactAuthorized); err != nil {
		return "", err
	}
	if err := s.post(ctx, c.StockURL, c); err != nil {
		return "", err
	}
	if _, err := s.send(ctx, o, payment.Capture, reference, payment.FactCaptured); err != nil {
		return "", err
	}
	return reference, s.keep(ctx, recordCapture, o.ID, reference)
}

func (s *dbosServer) keep(ctx dbos.Context, sql string, args ...any) error {
	if s.Bare {
		return nil
	}
	_, err := dbos.RunAsTransaction(ctx, s.source, func(ctx context.Context, tx dbos.Tx) (bool, error) {
		_, err := tx.Exec(ctx, sql, args...)
		return true, err
	})
	return err
}

func (s *dbosServer) post(ctx dbos.Context, url string, c checkout) error {
	_, err := dbos.RunAsStep(ctx, func(ctx context.Context) (string, error) {
		reply, err := s.client.Post(ctx, egress.Request{URL: url, ID: c.Payment.ID, Body: c.Input, Secrets: s.secrets})
		if err == nil && !reply.OK() {
			err = fmt.Errorf("%s answered %d", url, reply.Status)
		}
		return string(reply.Body), err
	})
	return err
}

func (s *dbosServer) send(ctx dbos.Context, o order, kind payment.Kind, reference string, want payment.FactKind) (string, error) {
	digest := sha256.Sum256([]byte(o.ID))
	root := payment.Root(digest[:len(payment.Root{})])
	call := payment.Call{
		Kind: kind, Root: root, Money: money.Money{Amount: o.Amount, Currency: o.Currency}, OrderID: o.ID, ProcessorReference: reference,
		Reference: payment.NewReference(payment.DigestOrder("shop", o.ID), root), Instrument: payment.Instrument{Method: o.Method},
	}
	if kind == payment.Capture {
		call.Opening = new(call)
	}
	return dbos.RunAsStep(ctx, func(ctx context.Context) (string, error) {
		outcome := s.sandbox.Send(ctx, &call)
		if !slices.ContainsFunc(outcome.Evidence.Facts, func(f payment.Fact) bool { return f.Kind == want }) {
			return "", fmt.Errorf("the sandbox refused the %s: %+v", kind, outcome)
		}
		return outcome.Evidence.ProcessorReference, nil
	})
}
