package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/dbproxy"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testnode"
)

func proxied(shop *testnode.Shop) (*dbproxy.Proxy, string) {
	proxy, err := dbproxy.Start(shop.Config.DatabaseURL)
	require.NoError(shop.T, err)
	shop.T.Cleanup(proxy.Close)
	return proxy, "--database-url=" + proxy.URL
}

// neverDue is SQL that keeps every node from taking the jobs of a kind.
func neverDue(kind string) string {
	return `CREATE FUNCTION never_due() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.due_at = ''infinity''; RETURN NEW; END';
		CREATE TRIGGER never_due BEFORE INSERT OR UPDATE ON semel.outbox FOR EACH ROW WHEN (NEW.kind = '` + kind + `') EXECUTE FUNCTION never_due()`
}

// A request is two commits around one call, so there are six places to die in.
func TestSIGKILLBetweenEveryPairOfStepsLeavesOneEffect(t *testing.T) {
	shop, survivor := start(t)
	proxy, throughProxy := proxied(shop)
	type pause func(order, action string) (reached <-chan struct{}, resume func())
	atCommit := func(moment dbproxy.Moment, outcome bool) pause {
		return func(_, action string) (<-chan struct{}, func()) {
			if outcome {
				action = "payment.call"
			}
			trap := proxy.TrapCommit(moment, action)
			return trap.Caught, trap.Cut
		}
	}
	atProcessor := func(fault sandbox.Fault) pause {
		return func(order, _ string) (<-chan struct{}, func()) {
			trap := shop.Sandbox.Inject(sandbox.Rule{Fault: fault, OrderID: order, Times: 1})
			return trap.Arrived(), trap.Release
		}
	}
	type request struct {
		path, body string
		status     int
		effects    []string
	}
	requests := map[string]request{}
	// The victims take no job from the outbox, so that each trap catches the request it was set for.
	shop.Exec(neverDue("payment"))
	for step, pause := range map[string]pause{
		"before the intent":  atCommit(dbproxy.BeforeCommit, false),
		"after the intent":   atCommit(dbproxy.AfterCommit, false),
		"before the effect":  atProcessor(sandbox.HoldRequest),
		"after the effect":   atProcessor(sandbox.HoldReply),
		"before the outcome": atCommit(dbproxy.BeforeCommit, true),
		"after the outcome":  atCommit(dbproxy.AfterCommit, true),
	} {
		for _, verb := range []string{"create", "capture", "refund"} {
			order := verb + " " + step
			r := request{payments, body(order, "pm_ok"), 201, charged}
			switch verb {
			case "capture":
				r = request{path(survivor.Pay(order, "pm_ok", manual), "capture"), "", 200, charged}
			case "refund":
				r = request{path(survivor.Pay(order, "pm_ok"), "refunds"), `{"amount":400}`, 201, append(charged, "refund 400")}
			}
			requests[order] = r
			victim := shop.StartProcess(throughProxy)
			reached, resume := pause(order, "payment."+verb)
			inBackground(func() testnode.Response { return victim.Post(r.path, order, r.body) })
			<-reached
			victim.Kill()
			resume()
		}
	}
	shop.Exec(`DROP TRIGGER never_due ON semel.outbox`)
	shop.EndLeases()
	for order, r := range requests {
		survivor.Settle(r.path, order, r.body).Expect(r.status)
		require.Equal(t, r.effects, shop.Effects(order), order)
	}
}

func TestAKilledNodesKeyIsBusyForOneLeaseAndServesNoOtherRequest(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	doomed, other := shop.StartProcess(), shop.Start()
	reply := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Kind: sandbox.CallAuthorize})
	inBackground(func() testnode.Response { return doomed.Post(payments, "k", body("o", "pm_ok")) })
	<-reply.Arrived()
	doomed.Kill()

	busy := other.Post(payments, "k", body("o", "pm_ok"))
	require.Contains(t, []int{202, 409}, busy.Status)
	require.NotEmpty(t, busy.Header.Get("Retry-After"))
	other.Post(payments, "k", body("o", "pm_decline")).ExpectProblem(422, "idempotency_key_reused")
	require.Equal(t, 1, shop.Count("semel.outbox WHERE kind = 'payment' AND due_at <= now() + '33 s'"), "the timeout and 3 s")

	shop.EndLeases()
	first := other.Settle(payments, "k", body("o", "pm_ok")).Expect(201)
	other.Post(payments, "k", body("o", "pm_decline")).ExpectProblem(422, "idempotency_key_reused")
	require.Equal(t, first.Body, other.Post(payments, "k", body("o", "pm_ok")).Body)
	require.Equal(t, charged, shop.Effects("o"))
}

func TestAStalledOwnerIsTakenOverAndItsWriteRefused(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	stalled := shop.StartProcess()
	reply := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Kind: sandbox.CallAuthorize, Times: 1})
	inBackground(func() testnode.Response { return stalled.Post(payments, "k", body("o", "pm_ok")) })
	<-reply.Arrived()
	thaw := stalled.Freeze()
	reply.Release()

	// The successor takes the lease once it has run out, and is held in its look-up.
	lookUp := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldRequest, Kind: sandbox.CallLookUp, Times: 1})
	successor := shop.Start()
	shop.EndLeases()
	<-lookUp.Arrived()
	audited := shop.Count("semel.audit_records WHERE version IS NOT NULL")
	thaw()
	stalled.Stop()
	require.Equal(t, audited, shop.Count("semel.audit_records WHERE version IS NOT NULL"), "the old owner writes nothing")
	require.Equal(t, payment.StatusUnknown, successor.Post(payments, "k", body("o", "pm_ok")).Expect(202).Payment().Status)

	lookUp.Release()
	successor.Settle(payments, "k", body("o", "pm_ok")).Expect(201)
	require.Equal(t, charged, shop.Effects("o"))
}

func TestAnUncertainCommitAnswers503AndCallsNobody(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	proxy, throughProxy := proxied(shop)
	node := shop.Start(throughProxy)
	proxy.TrapCommit(dbproxy.AfterCommit, "payment.create").Cut()
	require.NotEmpty(t, node.Post(payments, "k", body("o", "pm_ok")).Expect(503).Header.Get("Retry-After"))
	require.Equal(t, 1, shop.Count("semel.payments"), "the commit did happen")
	require.Empty(t, shop.Effects("o"))
	shop.EndLeases()

	node.Settle(payments, "k", body("o", "pm_ok")).Expect(201)
	require.Equal(t, charged, shop.Effects("o"))
}

func TestASilentDatabaseMeans503AndNoCall(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	proxy, throughProxy := proxied(shop)
	node := shop.Start(throughProxy, shortTimeout)
	heal := proxy.BlackHole()
	defer heal()
	node.Post(payments, "k", body("o", "pm_ok")).Expect(503)
	testnode.Eventually(t, "the node is not ready", func() bool { return node.Get("/readyz").Status == 503 })
	require.Empty(t, shop.Effects("o"))
	heal()
	node.Settle(payments, "k", body("o", "pm_ok")).Expect(201)
	require.Equal(t, charged, shop.Effects("o"))
}

func TestAReadOnlyDatabaseDelaysTheRecordButNeverRepeatsTheCharge(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	proxy, throughProxy := proxied(shop)
	node := shop.Start(throughProxy)
	admin, err := shop.Store.Pool.Acquire(t.Context())
	require.NoError(t, err)
	defer admin.Release()
	readOnly := func(setting string) {
		_, err := admin.Exec(t.Context(), "ALTER DATABASE "+admin.Conn().Config().Database+" SET default_transaction_read_only = "+setting)
		require.NoError(t, err)
		proxy.CutAll()
	}
	reply := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Times: 1})
	approved := inBackground(func() testnode.Response { return node.Post(payments, "approved", body("approved", "pm_ok")) })
	<-reply.Arrived()
	readOnly("on")
	reply.Release()
	(<-approved).Expect(202)
	node.Post(payments, "new", body("new", "pm_ok")).Expect(503)
	require.Empty(t, shop.Effects("new"))

	readOnly("off")
	node.Pay("approved", "pm_ok")
	require.Equal(t, charged, shop.Effects("approved"))
}

func TestSIGTERMWaitsForTheCallThatIsOut(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	node := shop.StartProcess()
	reply := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Times: 1})
	node.Post(payments, "k", body("o", "pm_ok")).Expect(202)
	go node.Stop()
	testnode.Eventually(t, "the node takes no more requests", func() bool { return node.Get("/healthz").Status == 0 })
	reply.Release()
	node.Stop()
	require.Equal(t, 1, shop.Count("semel.payment_overview WHERE status = 'captured'"))
}
