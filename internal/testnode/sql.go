package testnode

import (
	"github.com/stretchr/testify/require"
)

// Exec runs SQL that must succeed on the shop's database.
func (s *Shop) Exec(sql string, args ...any) {
	s.T.Helper()
	_, err := s.Store.Pool.Exec(s.T.Context(), sql, args...)
	require.NoError(s.T, err)
}

// Count counts rows, which are named as after FROM.
func (s *Shop) Count(rows string, args ...any) (n int) {
	s.T.Helper()
	require.NoError(s.T, s.Store.Pool.QueryRow(s.T.Context(), "SELECT count(*) FROM "+rows, args...).Scan(&n))
	return n
}

// Await waits until there is such a row.
func (s *Shop) Await(row string, args ...any) {
	s.T.Helper()
	Eventually(s.T, "there is a row in "+row, func() bool { return s.Count(row, args...) > 0 })
}

// EndLeases lets any node take over the payments and sagas that are under way. A short timeout would do the same, but
// on a busy machine it also runs out when it should not.
func (s *Shop) EndLeases() {
	s.T.Helper()
	s.Exec("UPDATE semel.outbox SET due_at = now() WHERE leased AND kind IN ('payment', 'saga')")
}

// AwaitNotices waits until every stored event of a processor has been applied.
func (s *Shop) AwaitNotices() {
	s.T.Helper()
	Eventually(s.T, "every notice is applied", func() bool { return s.Count("semel.outbox WHERE kind = 'notice'") == 0 })
}
