//go:build integration

package clustertest

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/doctor"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testnode"
	"github.com/semel/semel/internal/testredis"
	"github.com/semel/semel/keyring"
)

func succeeded(t *testing.T, result testnode.Result) string {
	t.Helper()
	require.Zero(t, result.Status, result)
	return result.Stdout
}

func createMerchant(t *testing.T, semel func(...string) testnode.Result) (apiKey string) {
	var created struct {
		APIKey string `json:"api_key"`
	}
	require.NoError(t, json.Unmarshal([]byte(succeeded(t, semel("merchant", "create", "Shop", "--json"))), &created))
	return created.APIKey
}

func TestRestoreOfTheBuiltInDatabase(t *testing.T) {
	t.Parallel()
	shop, redis := testnode.New(t), testredis.StartReal(t)
	shop.Config.DatabaseURL, shop.Config.EncryptionKeys = "", ""
	shop.APIKey = createMerchant(t, shop.Semel)
	flags := []string{shortLease, "--redis-url=" + redis.URL()}
	node := shop.StartProcess(flags...)
	kept := node.Pay("kept", "pm_ok")
	early := new(reader).catchUp(node.Client)

	file := filepath.Join(t.TempDir(), "shop.backup")
	load := startTraffic(t, node.Client)
	load.await(10)
	succeeded(t, shop.Semel("backup", file))
	answers := load.stop()
	lost := node.Pay("lost", "pm_ok")
	require.Equal(t, lost, node.Pay("lost", "pm_ok"))
	late := new(reader).catchUp(node.Client)
	node.Stop()

	require.Contains(t, shop.Semel("restore", file).Stderr, "overwrites nothing")
	shop.Config.DataDir = t.TempDir()
	require.Contains(t, shop.Semel("restore", file, "--encryption-keys", keyring.Generate()).Stderr, "lacks the encryption key")
	succeeded(t, shop.Semel("restore", file))
	node = shop.StartProcess(flags...)
	succeeded(t, shop.Semel("verify"))

	require.Equal(t, kept, node.Pay("kept", "pm_ok"))
	node.Get("/v1/payments/" + lost.ID).Expect(http.StatusNotFound)
	awaitForgotten(node.Client, "lost")
	answers["lost"], answers["new"] = testnode.Response{}, testnode.Response{}
	for order := range answers {
		node.Get("/v1/payments/" + node.Pay(order, "pm_ok").ID).Expect(http.StatusOK)
		require.Equal(t, oneCharge, shop.Effects(order), order)
	}
	early.requireMissesNothing(node.Client)
	late.requireMissesNothing(node.Client)
	succeeded(t, shop.Semel("verify"))
}

func TestACopyOfTheDataDirectoryPutBackIsARestore(t *testing.T) {
	t.Parallel()
	shop, redis := testnode.New(t), testredis.StartReal(t)
	shop.Config.DatabaseURL, shop.Config.EncryptionKeys = "", ""
	shop.APIKey = createMerchant(t, shop.Semel)
	copied := filepath.Join(t.TempDir(), "copy")
	succeeded(t, testnode.Run(t, exec.Command("cp", "-a", shop.Config.DataDir, copied)))
	node := shop.StartProcess("--redis-url=" + redis.URL())
	require.Equal(t, node.Pay("lost", "pm_ok"), node.Pay("lost", "pm_ok"))
	feed := new(reader).catchUp(node.Client)
	node.Stop()

	shop.Config.DataDir = copied
	node = shop.StartProcess("--redis-url=" + redis.URL())
	node.Get("/v1/payments/" + node.Pay("lost", "pm_ok").ID).Expect(http.StatusOK)
	require.Equal(t, oneCharge, shop.Effects("lost"))
	feed.requireMissesNothing(node.Client)
}

func TestDoctorNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	db, redis := startReplicas(t), testredis.StartReal(t)
	db.primary.set("fsync", "on")
	db.primary.set("full_page_writes", "on")
	shop := testnode.NewOn(t, db.primary.TCPURL(), sandbox.Options{})
	examine := func(status int, flags ...string) (problems string) {
		t.Helper()
		result := shop.Semel(append([]string{"doctor", "--json"}, flags...)...)
		require.Equal(t, status, result.Status, result)
		var report struct {
			Findings []doctor.Finding `json:"findings"`
		}
		require.NoError(t, json.Unmarshal([]byte(result.Stdout), &report))
		for _, finding := range report.Findings {
			if finding.Status != doctor.OK {
				problems += finding.Check + ": " + finding.Detail + "\n"
			}
		}
		return problems
	}

	require.Contains(t, examine(0), "every standby is asynchronous")
	examine(1, "--strict")
	db.makeSynchronous()
	shop.Exec(`INSERT INTO semel.outbox VALUES (gen_random_uuid(), now() - interval '1 day', 1, 0, 0, false, 'pull')`)
	require.Empty(t, examine(0, "--strict"), "a periodic job that has been turned off is not overdue")
	require.Regexp(t, `Jobs waiting +0`, shop.Semel("status").Stdout)

	require.Contains(t, examine(0, "--redis-url", redis.URL()), "maxmemory is not set")
	require.Contains(t, examine(1, "--encryption-keys", keyring.Generate()), "lacks the encryption key")
	require.Contains(t, examine(0, "--encryption-keys", keyring.Generate()+","+shop.Config.EncryptionKeys), "no node has used")
	require.Equal(t, "1", db.primary.ask("SELECT count(*) FROM semel.encryption_keys"), "doctor wrote to the database")
	require.Contains(t, examine(1, "--database-url", db.standby.TCPURL()), "standby")
	trap := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.Fail, Times: -1})
	require.Contains(t, examine(1), "does not answer a look-up")
	trap.Release()

	db.primary.ask("SELECT pg_create_physical_replication_slot('forgotten', true)")
	db.primary.set("fsync", "off")
	db.cutOff()
	db.primary.await("NOT EXISTS (TABLE pg_stat_replication)")
	problems := examine(1)
	for _, problem := range []string{"fsync is off", "commits are blocked", "slot forgotten has no reader"} {
		require.Contains(t, problems, problem)
	}
}

func TestDoctorAsksEachKindOfProcessorAndMovesNoMoney(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	for kind, account := range map[string][]string{
		"stripe": {"sk_test_any"}, "toss": {"test_sk_any"},
		"adyen": {"any", "--option=merchant_account=Shop"}, "square": {"any", "--option=location_id=L1"},
	} {
		add := shop.Command(append([]string{"processor", "add", kind, "--merchant", shop.Merchant.ID, "--base-url", shop.SandboxURL}, account[1:]...)...)
		add.Env = append(add.Env, "SEMEL_PROCESSOR_SECRET="+account[0], "SEMEL_PROCESSOR_WEBHOOK_SECRET=00ff")
		succeeded(t, testnode.Run(t, add))
	}
	report := shop.Semel("doctor").Stdout
	for _, kind := range []string{"stripe", "toss", "square"} {
		require.Regexp(t, "ok +processors +"+kind+` account \w+ answers`, report)
	}
	require.Regexp(t, `adyen account \w+ is set up; this processor offers no call`, report)
	require.Empty(t, shop.Sandbox.Effects())

	shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.Fail, Times: -1})
	report = shop.Semel("doctor").Stdout
	for _, kind := range []string{"stripe", "toss", "square"} {
		require.Regexp(t, "fail +processors +"+kind+` account \w+ does not answer`, report)
	}
}

func TestCompletionInBash(t *testing.T) {
	t.Parallel()
	complete := exec.Command("bash", "-c", `source <(semel completion bash); COMP_LINE='semel serve --drain' COMP_POINT=19; _semel; echo "$COMPREPLY"`)
	complete.Env = append(os.Environ(), "PATH="+filepath.Dir(testnode.Binary(t))+":"+os.Getenv("PATH"))
	require.Equal(t, "--drain-delay", strings.TrimSpace(succeeded(t, testnode.Run(t, complete))))
}
