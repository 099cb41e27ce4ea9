package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/inbox"
	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/testdb"
)

func TestTheBarrierPutsCallsInOrder(t *testing.T) {
	t.Parallel()
	pool, err := pgxpool.New(t.Context(), testdb.URL(t))
	require.NoError(t, err)
	defer pool.Close()
	require.NoError(t, inbox.Migrate(t.Context(), pool))
	_, err = pool.Exec(t.Context(), "CREATE TABLE stock AS SELECT 10 AS units")
	require.NoError(t, err)
	secret := egress.NewSecret()
	barrier, err := inbox.NewBarrier(pool, secret.Reveal())
	require.NoError(t, err)

	mux := http.NewServeMux()
	mux.Handle("/run", inbox.Step(barrier, func(ctx context.Context, tx pgx.Tx, call inbox.Call[string]) (int, error) {
		_, err := tx.Exec(ctx, "UPDATE stock SET units = units - 3")
		return 3, errors.Join(err, map[string]error{"refuse": &inbox.Refusal{Code: "no"}, "break": errors.New("broken")}[call.Input])
	}))
	mux.Handle("/compensate", inbox.Compensation(barrier, func(ctx context.Context, tx pgx.Tx, call inbox.Call[string]) error {
		_, err := tx.Exec(ctx, "UPDATE stock SET units = units + $1::text::int", string(call.Results[call.Step]))
		return err
	}))
	server, sender := httptest.NewServer(mux), egress.New(egress.Policy{TestLoopback: true})
	defer server.Close()
	defer sender.Close()
	post := func(path, action, key, input string, secret egress.Secret) int {
		reply, err := sender.Post(t.Context(), egress.Request{
			URL: server.URL + "/" + path, ID: key, Secrets: []egress.Secret{secret},
			Body: fmt.Appendf(nil, `{"step":"stock","action":%q,"step_key":%q,"input":%q,"results":{}}`, action, key, input),
		})
		require.NoError(t, err)
		return reply.Status
	}

	require.Equal(t, 401, post("run", "run", "unsigned", "", egress.NewSecret()))
	require.Equal(t, 400, post("run", "compensate", "misrouted", "", secret))
	for _, call := range []struct {
		why, action, key, input string
		status, units           int
	}{
		{"a step", "run", "a", "", 200, 7},
		{"its duplicate", "run", "a", "", 200, 7},
		{"its compensation", "compensate", "a", "", 204, 10},
		{"a duplicate compensation", "compensate", "a", "", 204, 10},
		{"a compensation for a step that never ran", "compensate", "b", "", 204, 10},
		{"a step after its compensation", "run", "b", "", 410, 10},
		{"a refusal", "run", "c", "refuse", 422, 10},
		{"a refusal is for good", "run", "c", "", 422, 10},
		{"a refusal needs no undoing", "compensate", "c", "", 204, 10},
		{"an error", "run", "d", "break", 500, 10},
		{"an error is not for good", "run", "d", "", 200, 7},
	} {
		require.Equal(t, call.status, post(call.action, call.action, call.key, call.input, secret), call.why)
		var units int
		require.NoError(t, pool.QueryRow(t.Context(), "SELECT units FROM stock").Scan(&units))
		require.Equal(t, call.units, units, call.why)
	}
	forgotten, err := barrier.Prune(t.Context(), 0)
	require.NoError(t, err)
	require.EqualValues(t, 4, forgotten)
}
