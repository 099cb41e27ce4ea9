package testnode

import (
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
)

// Emit commits events without payments behind them: for each of so many new subjects, one of each type.
func (s *Shop) Emit(merchant *store.Merchant, subjects int, types ...string) {
	change := &store.Change{Merchant: merchant.Number}
	for range subjects {
		head := store.EventHead{Merchant: merchant.ID, Aggregate: "payment", Prefix: id.Payment, Subject: id.New(time.Now()), At: time.Now()}
		for _, head.Type = range types {
			head.Sequence++
			change.Events = append(change.Events, store.NewEvent(head, map[string]any{"note": "é \"\\ <b>", "none": nil}))
		}
	}
	require.NoError(s.T, s.Store.Commit(change))
}

// Payloads reads the stored JSON of a merchant's events, in commit order.
func (s *Shop) Payloads(merchant *store.Merchant) []string {
	payloads, err := store.Query(s.T.Context(), s.Store.Pool, pgx.RowTo[string], `SELECT payload FROM semel.events WHERE merchant = $1 ORDER BY position`, merchant.Number)
	require.NoError(s.T, err)
	return payloads
}
