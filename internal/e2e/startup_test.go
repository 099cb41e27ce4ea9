package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/migrate"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
	"github.com/semel/semel/keyring"
)

func TestOneCommandTakesAPaymentOnceAndKeepsItOverSIGKILL(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	semel := func(args ...string) *exec.Cmd {
		command := exec.Command(testnode.Binary(t), args...)
		command.Env = append(os.Environ(), "SEMEL_DATA_DIR="+dir, "SEMEL_LISTEN=127.0.0.1:0")
		return command
	}
	serve := func(until string) (*exec.Cmd, string) {
		command := semel("serve")
		return command, testenv.Serve(t, command, until)
	}
	for _, args := range [][]string{{"verify"}, {"payment", "doubtful"}, {"proxy-keys", "list"}} {
		require.Contains(t, testnode.Run(t, semel(args...)).Stderr, "there is no database", "an empty directory must not pass for a sound one")
	}
	address := regexp.MustCompile(`http://\S+`)
	first, welcome := serve("curl")
	curl := regexp.MustCompile(`curl -i \S+ -H 'Authorization: Bearer (\S+)' -H 'Idempotency-Key: (\S+)' .* -d '(.*)'`).FindStringSubmatch(welcome)
	client := testnode.Client{T: t, URL: address.FindString(welcome), APIKey: curl[1]}
	paid := client.Settle(payments, curl[2], curl[3]).Expect(201)

	second := testnode.Run(t, semel("serve"))
	require.Equal(t, 1, second.Status)
	require.Contains(t, second.Stderr, "another semel serve")
	require.Contains(t, testnode.Run(t, semel("payment", "show", paid.Payment().ID)).Stdout, "captured")

	require.NoError(t, first.Process.Kill())
	_ = first.Wait()
	require.Contains(t, testnode.Run(t, semel("verify")).Stdout, "1 payments checked", "commands find the database when no node runs")
	_, welcome = serve("listening")
	client.URL = address.FindString(welcome)
	replay := client.Post(payments, curl[2], curl[3])
	require.True(t, replay.Replayed())
	require.Equal(t, paid.Body, replay.Body)
	require.Len(t, testnode.Decode[[]struct{}](client.Get("/sandbox/effects")), 2)
}

func TestANodeBehindAProxyKeepsItsSandboxsRecordsPrivate(t *testing.T) {
	_, node := start(t, "--sandbox-url=", "--public-url=https://pay.example/")
	challenge := node.AwaitStatus(node.Post(payments, "k", body("o", "pm_3ds")).Payment().ID, "requires_action").NextAction.URL
	require.Contains(t, node.Get(strings.TrimPrefix(challenge, "https://pay.example")).Expect(200).Body, "<form")
	for _, records := range []string{"effects", "statement.csv", "bank.xml"} {
		node.Get("/sandbox/" + records).Expect(404)
	}
}

func TestConcurrentStartsMigrateOnceAndRefuseANewerSchemaOrAWrongKey(t *testing.T) {
	t.Parallel()
	url, key := testdb.URL(t), keyring.Generate()
	open := func(keys string) error {
		ring, _ := keyring.Parse(keys)
		s, err := store.Open(t.Context(), url, ring)
		if err == nil {
			s.Close()
		}
		return err
	}
	errs := make([]error, 5)
	var all sync.WaitGroup
	for i := range errs {
		all.Go(func() { errs[i] = open(key) })
	}
	all.Wait()
	require.Equal(t, make([]error, 5), errs)
	require.ErrorContains(t, open(keyring.Generate()), "lacks the encryption key")

	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), "INSERT INTO semel.migrations (version_id, is_applied) VALUES (9999, true)")
	require.NoError(t, err)
	require.ErrorIs(t, open(key), migrate.ErrNewerSchema)
}

func TestEncryptionKeysRotateWhileNodesServeAndNothingSecretIsInClear(t *testing.T) {
	shop, node := start(t)
	paid := node.Settle(payments, "k", body("paid", "pm_ok")).Expect(201)
	waiting := node.Post(payments, "open", body("open", "pm_3ds", `"return_url":"https://shop.example/private"`)).Expect(202).Payment()

	tables, err := store.Query(t.Context(), shop.Store.Pool, pgx.RowTo[string],
		"SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname IN ('semel', 'idempotency')")
	require.NoError(t, err)
	for _, table := range tables {
		for _, secret := range []string{shop.APIKey, "pm_3ds", "shop.example", paid.Body} {
			require.Zero(t, shop.Count(fmt.Sprintf("%s t WHERE strpos(t::text, '%s') + strpos(t::text, '%[2]x') > 0", table, secret)), "%s in %s", secret, table)
		}
	}

	old, fresh := shop.Config.EncryptionKeys, keyring.Generate()
	shop.Config.EncryptionKeys = fresh + "," + old
	rotated := shop.Start()
	node.Stop()
	shop.Exec("UPDATE semel.encryption_keys SET last_used_at = now() - interval '1 minute'")
	resealed := shop.Semel("reseal")
	require.Zero(t, resealed.Status, resealed.Stderr)
	require.Equal(t, paid.Body, rotated.Post(payments, "k", body("paid", "pm_ok")).Body)

	shop.Config.EncryptionKeys, shop.Tampered = fresh, true
	alone := shop.Start()
	require.Equal(t, paid.Body, alone.Post(payments, "k", body("paid", "pm_ok")).Body)
	alone.Settle(path(waiting, "cancel"), "k", "").Expect(200)
	require.Zero(t, shop.Semel("verify").Status)
}

func TestTheJournalsRefuseChangesAndVerifyFindsThoseThatAreForced(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	shop.Tampered = true
	node := shop.Start()
	for _, order := range []string{"a", "b", "c"} {
		node.Pay(order, "pm_ok")
	}
	node.Stop()
	for _, table := range []string{"ledger_entries", "audit_records", "events"} {
		for _, change := range []string{"UPDATE semel.%s SET position = position", "DELETE FROM semel.%s", "TRUNCATE semel.%s"} {
			_, err := shop.Store.Pool.Exec(t.Context(), fmt.Sprintf(change, table))
			require.ErrorContains(t, err, "append-only")
		}
	}
	require.Zero(t, shop.Semel("verify").Status)
	shop.Exec(`SET session_replication_role = replica;
		UPDATE semel.ledger_entries SET amount = 1 WHERE position = 1;
		DELETE FROM semel.ledger_entries WHERE position = 2;
		UPDATE semel.audit_records SET actor = 'nobody' WHERE position = 1;
		DELETE FROM semel.audit_records WHERE position = (SELECT max(position) FROM semel.audit_records WHERE version IS NOT NULL);
		DELETE FROM semel.events WHERE position = 3;
		RESET session_replication_role`)
	verified := shop.Semel("verify")
	require.Equal(t, 1, verified.Status)
	for _, broken := range []string{"no ledger entry is missing", "no ledger entry is altered", "no audit record is altered",
		"each change to a payment is audited", "each payment has all its events", "each payment's ledger entries add up"} {
		require.Regexp(t, "BROKEN +"+broken, verified.Stdout)
	}
}
