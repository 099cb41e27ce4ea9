//go:build integration

package processor_test

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor/wire"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

func TestProcessorCommands(t *testing.T) {
	t.Parallel()
	s := testnode.New(t)
	node := s.Start()
	run := func(variable string, args ...string) testnode.Result {
		command := s.Command(append([]string{"processor"}, args...)...)
		command.Env = append(command.Env, "SEMEL_PROCESSOR_SECRET=", "SEMEL_PROCESSOR_WEBHOOK_SECRET=", variable)
		return testnode.Run(t, command)
	}
	add := []string{"add", "stripe", "--merchant", s.Merchant.ID, "--base-url", s.SandboxURL, "--option", "rate_limit=50", "--json"}
	require.Contains(t, run("", add...).Stderr, "SEMEL_PROCESSOR_SECRET")
	require.Contains(t, run("SEMEL_PROCESSOR_SECRET=sk_live_1", add...).Stderr, "cannot serve a test merchant")

	added := run("SEMEL_PROCESSOR_SECRET=sk_test_hidden", add...)
	require.Zero(t, added.Status, added.Stderr)
	id, path := wire.ObjectOf([]byte(added.Stdout)).Text("id"), wire.ObjectOf([]byte(added.Stdout)).Text("webhook_path")
	require.NoError(t, s.Sandbox.Register(sandbox.Endpoint{Face: sandbox.Stripe, URL: node.URL + path, Secret: "whsec_hidden", Held: true}))
	require.True(t, strings.HasPrefix(*node.Pay("order", "pm_card_visa").ProcessorReference, "pi_"))

	webhook := s.Sandbox.TakeWebhooks()[0]
	expectStatus(t, webhook, http.StatusNotFound)
	require.Zero(t, run("SEMEL_PROCESSOR_WEBHOOK_SECRET=whsec_hidden", "set", id).Status)
	expectStatus(t, webhook, http.StatusOK)

	require.Contains(t, run("", "set", id, "--option", "account=acct_2").Stderr, "cannot change")
	require.Contains(t, run("", "set", id).Stderr, "nothing to change")
	listed := run("", "list", "--merchant", s.Merchant.ID).Stdout
	require.Contains(t, listed, "rate_limit=50")
	stored, err := store.QueryOne(t.Context(), s.Store.Pool, pgx.RowTo[string], "SELECT string_agg(p::text || encode(secrets, 'escape'), '') FROM semel.processors p")
	require.NoError(t, err)
	require.NotContains(t, listed+stored+added.Stdout, "hidden")
}

func TestTheSandboxCommandSurvivesAKill(t *testing.T) {
	t.Parallel()
	dir, v := t.TempDir(), vendorOf("sandbox")
	start := func(listen string, more ...string) (string, *exec.Cmd) {
		command := exec.Command(testnode.Binary(t), append([]string{"sandbox", "--listen", listen, "--data-dir", dir}, more...)...)
		return startServer(t, command, "listening on http://"), command
	}
	address, process := start(testenv.FreeAddr(t))
	restart := func(more ...string) {
		require.NoError(t, process.Process.Kill())
		_ = process.Wait()
		_, process = start(strings.TrimPrefix(address, "http://"), more...)
	}
	adapter, call := v.adapter(t, address), v.call(payment.Charge, "order", sandbox.MethodLostReply)
	require.Equal(t, payment.Unknown, adapter.Send(t.Context(), call).Verdict)

	restart()
	require.Equal(t, payment.FactCaptured, lastFact(t, adapter.Send(t.Context(), call)).Kind)
	other, _ := start("127.0.0.1:0")
	require.Equal(t, payment.NotFound, v.adapter(t, other).LookUp(t.Context(), call).Verdict)

	restart("--fresh")
	require.Equal(t, payment.NotFound, adapter.LookUp(t.Context(), call).Verdict)
}
