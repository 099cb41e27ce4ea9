package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/inbox"
	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// diary returns a database, a handler that writes a line to it and then fails for type "bad", and a way to read it.
func diary(t *testing.T) (*pgxpool.Pool, inbox.Handler, func() []string) {
	pool, err := pgxpool.New(t.Context(), testdb.URL(t))
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	require.NoError(t, inbox.Migrate(t.Context(), pool))
	_, err = pool.Exec(t.Context(), `CREATE TABLE diary (n serial, line text)`)
	require.NoError(t, err)
	write := func(ctx context.Context, tx pgx.Tx, e inbox.Event) error {
		_, err := tx.Exec(ctx, `INSERT INTO diary (line) VALUES ($1)`, fmt.Sprintf("%d stale=%t early=%t", e.Sequence, e.Stale(), e.Early()))
		if e.Type == "bad" {
			return errors.New("refused")
		}
		return err
	}
	return pool, write, func() (lines []string) {
		require.NoError(t, pool.QueryRow(t.Context(), `SELECT array_agg(line ORDER BY n) FROM diary`).Scan(&lines))
		return lines
	}
}

func eventJSON(sequence int, eventType string) []byte {
	return fmt.Appendf(nil, `{"id":"evt_%d","type":%q,"subject":"pay_1","sequence":%[1]d,"data":{},"later":1}`, sequence, eventType)
}

func TestHandlerRunsOnceAndSeesWhatIsOutOfOrder(t *testing.T) {
	t.Parallel()
	pool, write, lines := diary(t)
	box := inbox.New(pool, "a", write)
	_, err := box.Handle(t.Context(), eventJSON(1, "bad"))
	require.ErrorContains(t, err, "refused")
	require.Empty(t, lines(), "a failure keeps nothing")

	for _, sequence := range []int{1, 3, 2, 4, 3} {
		var duplicates sync.WaitGroup
		for range 20 {
			duplicates.Go(func() { require.NoError(t, box.Insist(t.Context(), eventJSON(sequence, "good"))) })
		}
		duplicates.Wait()
	}
	require.Equal(t, []string{"1 stale=false early=false", "3 stale=false early=true", "2 stale=true early=false", "4 stale=false early=false"}, lines())

	ran, err := inbox.New(pool, "b", write).Handle(t.Context(), eventJSON(1, "good"))
	require.NoError(t, err)
	require.True(t, ran, "another consumer")
	require.ErrorIs(t, box.Insist(t.Context(), []byte(`{"id":"x"}`)), inbox.ErrMalformed)
	for i, want := range []int64{0, 4} {
		forgotten, err := box.Prune(t.Context(), []time.Duration{time.Hour, 0}[i])
		require.NoError(t, err)
		require.Equal(t, want, forgotten)
	}
}

func TestUnsignedAlteredAndOldWebhooksUseUpNoEvent(t *testing.T) {
	t.Parallel()
	pool, write, lines := diary(t)
	box, secret := inbox.New(pool, "a", write), egress.NewSecret().Reveal()
	for _, secrets := range [][]string{nil, {""}, {"whsec_"}} {
		_, err := box.Webhook(secrets...)
		require.Error(t, err)
	}
	handler, err := box.Webhook(egress.NewSecret().Reveal(), secret)
	require.NoError(t, err)
	post := func(secret string, at time.Time, signed, sent []byte) int {
		signer, err := standardwebhooks.NewWebhook(secret)
		require.NoError(t, err)
		signature, err := signer.Sign("evt_1", at, signed)
		require.NoError(t, err)
		request, reply := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(string(sent))), httptest.NewRecorder()
		request.Header = http.Header{"Webhook-Id": {"evt_1"}, "Webhook-Timestamp": {fmt.Sprint(at.Unix())}, "Webhook-Signature": {signature}}
		handler.ServeHTTP(reply, request)
		return reply.Code
	}
	now, good, bad := time.Now(), eventJSON(1, "good"), eventJSON(1, "bad")
	require.Equal(t, http.StatusUnauthorized, post(egress.NewSecret().Reveal(), now, good, good))
	require.Equal(t, http.StatusUnauthorized, post(secret, now, bad, good))
	require.Equal(t, http.StatusUnauthorized, post(secret, now.Add(-time.Hour), good, good))
	require.Equal(t, http.StatusInternalServerError, post(secret, now, bad, bad))
	require.Empty(t, lines())
	require.Equal(t, http.StatusNoContent, post(secret, now, good, good))
	require.Equal(t, http.StatusNoContent, post(secret, now, good, good))
	require.Len(t, lines(), 1)
}
