//go:build integration

package reconcile_test

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/testnode"
)

func (s *shop) save(content string) string {
	path := filepath.Join(s.T.TempDir(), "statement.csv")
	require.NoError(s.T, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (s *shop) expect(status int, args ...string) testnode.Result {
	s.T.Helper()
	result := s.Semel(args...)
	require.Equal(s.T, status, result.Status, result.Stdout+result.Stderr)
	return result
}

func TestTheCommandsReportAndExitAsPromised(t *testing.T) {
	s := newShop(t)
	merchant := "--merchant=" + s.Merchant.ID
	paid := s.node.Pay("=cmd|' /C calc'!A0", "pm_ok")
	lines := s.lines()
	lines[0].Gross++
	wrong := s.save(sandboxFile(lines...))

	require.Contains(t, s.expect(2, "reconcile", s.save("what,is,this\n1,2,3\n"), merchant).Stderr, "was not imported")
	s.expect(2, "reconcile", wrong, "--merchant=nobody")
	s.expect(2, "reconcile", merchant)
	require.Contains(t, s.expect(1, "reconcile", wrong, merchant).Stdout, "amount_mismatch")
	rows, err := csv.NewReader(strings.NewReader(s.expect(1, "reconcile", wrong, merchant, "--csv").Stdout)).ReadAll()
	require.NoError(t, err)
	require.Equal(t, "'"+paid.OrderID, rows[1][6])
	var report struct {
		Discrepancies []reconcile.Discrepancy `json:"discrepancies"`
	}
	require.NoError(t, json.Unmarshal([]byte(s.expect(1, "reconcile", wrong, merchant, "--json").Stdout), &report))
	require.Len(t, report.Discrepancies, 1)

	require.Contains(t, s.expect(0, "discrepancy", "show", report.Discrepancies[0].ID).Stdout, "expenses:adjustments")
	s.expect(0, "discrepancy", "resolve", report.Discrepancies[0].ID, "--action=adjust", "--note=rounding")
	s.node.Pay("pulled", "pm_ok")
	s.expect(0, "reconcile", wrong, merchant)
	// The processor's own line has the right amount, so the adjustment has to be taken back.
	require.NoError(t, json.Unmarshal([]byte(s.expect(1, "reconcile", "--pull", merchant, "--json").Stdout), &report))
	require.Len(t, report.Discrepancies, 1)
	s.expect(0, "discrepancy", "resolve", report.Discrepancies[0].ID, "--action=adjust", "--note=undone")
	require.Zero(t, s.balances()["expenses:adjustments"])
	s.expect(0, "reconcile", "--pull", "--check", merchant)
	require.Contains(t, s.expect(0, "discrepancy", "list", merchant, "--status=resolved", "--csv").Stdout, "rounding")
	require.Contains(t, s.expect(0, "ledger", "balances", merchant, "--csv").Stdout, "USD,4100,revenues:sales,0.00,20.00")
	require.Contains(t, s.expect(0, "ledger", "trace", paid.ID).Stdout, "stmt_")
	require.Contains(t, s.expect(0, "ledger", "export", merchant).Stdout, ",'=cmd")
	require.Contains(t, s.expect(0, "ledger", "entries", merchant, "--subject", paid.ID).Stdout, "capture")
	require.Contains(t, s.expect(0, "audit", "export", merchant).Stdout, `"action":"disc.resolved"`)
	s.expect(0, "audit", "export", "--installation", "--format=csv")
	require.Contains(t, s.expect(0, "ledger", "seal", merchant).Stdout, "audit_records")
	s.expect(0, "verify")
}

func TestAnImportThatIsKilledLeavesNothingAndCanBeRunAgain(t *testing.T) {
	s := newShop(t)
	const fees = 60_000
	lines := make([]statement.Line, fees)
	for n := range lines {
		lines[n] = statement.Line{ID: fmt.Sprint(n), Kind: statement.Fee, Time: time.Now(), Currency: "USD", Gross: -1}
	}
	args := []string{"reconcile", s.save(sandboxFile(lines...)), "--merchant", s.Merchant.ID}
	// Holding the table of statements stops the import after its last line and before its commit.
	hold, err := s.Store.Pool.Begin(t.Context())
	require.NoError(t, err)
	_, err = hold.Exec(t.Context(), "LOCK semel.statements IN SHARE MODE")
	require.NoError(t, err)
	command := s.Command(args...)
	require.NoError(t, command.Start())
	testnode.Eventually(t, "the import waits", func() (waits bool) {
		require.NoError(t, s.Store.Pool.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted
			AND relation = 'semel.statements'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`).Scan(&waits))
		return waits
	})
	require.NoError(t, command.Process.Kill())
	require.Error(t, command.Wait())
	require.NoError(t, hold.Rollback(t.Context()))
	require.NoError(t, s.Reconciler.Compare(t.Context(), s.Merchant))
	require.Zero(t, s.count("statement_lines"))
	require.Empty(t, s.balances())

	s.expect(0, args...)
	require.EqualValues(t, fees, s.balances()["expenses:fees"])
}

func TestAPullFollowsEveryPage(t *testing.T) {
	s := newShop(t)
	p := s.node.Settle("/v1/payments", "k", `{"order_id":"large","amount":100000,"currency":"USD","payment_method":"pm_ok"}`).Payment()
	const refunds = 2100
	for range refunds {
		_, err := s.Sandbox.Refund(theirs(p), 1)
		require.NoError(t, err)
	}
	pulled, err := s.Reconciler.Pull(t.Context(), s.Merchant, finance, "", time.Now().Add(-time.Hour), time.Now().Add(time.Hour))
	require.NoError(t, err)
	require.Empty(t, pulled[0].Warnings)
	require.EqualValues(t, 1+refunds, pulled[0].Lines.Read-pulled[0].Lines.Booked)
}

func TestTossIsCheckedAndPulled(t *testing.T) {
	checkAndPull(t, "toss", "test_sk_1", "KRW", 1005, `,"processor_options":{"customerKey":"c1"}`)
}
