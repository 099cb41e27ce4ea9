//go:build integration

package relay_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testkafka"
	"github.com/semel/semel/internal/testnode"
)

func setting(name, value string) func(*localdb.Options) {
	return func(options *localdb.Options) { options.Settings[name] = value }
}

func TestDebeziumAndTheRelayPublishTheSameRecords(t *testing.T) {
	broker, cluster := testkafka.Start(t, "semel.payment", "ours.payment"), testdb.Private(t)
	r := rig{Shop: testnode.NewOn(t, cluster.URL(), sandbox.Options{}), brokers: []string{broker.Addr}}
	node := r.Start()
	commit := func(round string) {
		for n := range 10 {
			paid := node.Pay(fmt.Sprint(round, n), "pm_ok", `"description":"é \" \\ \n 😀"`)
			node.Settle("/v1/payments/"+paid.ID+"/refunds", "r", "").Expect(http.StatusCreated)
		}
	}
	commit("backfilled")
	connect, err := broker.StartDebezium(cluster.TCPURL(), testkafka.Light, nil)
	require.NoError(t, err)
	t.Cleanup(func() {
		if connect.Kill(); t.Failed() {
			t.Log(connect.Log())
		}
	})
	r.start("--topic-prefix=ours.")
	all := r.Payloads(r.Merchant)
	read := func(topic string) (partitions [testkafka.Partitions][]string, values []string) {
		for _, record := range r.records(topic, func(got []*kgo.Record) bool { return len(got) >= len(all) }) {
			partitions[record.Partition] = append(partitions[record.Partition], fmt.Sprintf("%q %q %q", record.Key, record.Headers, record.Value))
			values = append(values, string(record.Value))
		}
		return partitions, values
	}
	read("semel.payment")
	r.caughtUp()

	require.NoError(t, feed.Expire(t.Context(), r.Store, time.Now().Add(time.Hour)))
	commit("streamed")
	all = append(all, r.Payloads(r.Merchant)[1:]...)
	theirs, _ := read("semel.payment")
	ours, values := read("ours.payment")
	require.Equal(t, theirs, ours, "partition, order, key, headers and value")
	require.ElementsMatch(t, all, values)
}

func TestFollowsTheTableWhereWALLevelIsNotLogical(t *testing.T) {
	r := newRig(testnode.NewOn(t, testdb.Private(t, setting("wal_level", "replica")).URL(), sandbox.Options{}))
	r.start()
	r.Emit(r.Merchant, 5, "payment.authorized", "payment.captured")
	require.Equal(t, r.Payloads(r.Merchant), r.published())
	require.Empty(t, r.status().Slot)
}

func TestSurvivesAnInvalidatedSlotAndACrashOfTheDatabase(t *testing.T) {
	cluster := testdb.Private(t, setting("max_slot_wal_keep_size", "1MB"))
	r := newRig(testnode.NewOn(t, cluster.URL(), sandbox.Options{}))
	r.Emit(r.Merchant, 2, "payment.captured")
	stop := r.start()
	r.caughtUp()
	stop()
	testnode.Eventually(t, "the slot is invalidated", func() bool {
		r.Emit(r.Merchant, 2, "payment.captured")
		r.Exec(`SELECT pg_switch_wal()`)
		r.Exec(`CHECKPOINT`)
		return r.status().SlotLost
	})
	r.start()
	require.Equal(t, r.Payloads(r.Merchant), r.published())
	require.False(t, r.status().SlotLost)

	require.NoError(t, cluster.Crash(t.Context()))
	require.NoError(t, cluster.Restart(t.Context()))
	r.Store.Pool.Reset()
	time.Sleep(1100 * time.Millisecond) // The pool checks only connections that have been idle for a second.
	r.Emit(r.Merchant, 2, "payment.captured")
	require.Equal(t, r.Payloads(r.Merchant), r.published())
}

func TestHoldsBackACommitThatWaitsForItsStandby(t *testing.T) {
	r := newRig(testnode.NewOn(t, testdb.Private(t).URL(), sandbox.Options{}))
	standbys := func(names string) {
		r.Exec(`ALTER SYSTEM SET synchronous_standby_names = '` + names + `'`)
		r.Exec(`SELECT pg_reload_conf()`)
		// Commits follow the setting once the checkpointer has read it.
		r.Await("pg_settings WHERE name = 'synchronous_standby_names' AND setting = '" + names + "'")
		r.Exec(`CHECKPOINT`)
	}
	// The relay's own connections do not wait, so that only its check can hold the event back.
	impatient, err := app.Open(t.Context(), app.Config{DatabaseURL: r.Config.DatabaseURL + "&synchronous_commit=local", EncryptionKeys: r.Config.EncryptionKeys}, app.ProcessorConfig{})
	require.NoError(t, err)
	t.Cleanup(impatient.Close)
	r.Emit(r.Merchant, 1, "payment.captured")
	standbys("absent")
	rig{&testnode.Shop{T: t, App: impatient}, r.brokers, r.fake}.start()
	r.caughtUp()

	committed := make(chan error)
	go func() {
		_, err := r.Store.Pool.Exec(t.Context(), `INSERT INTO semel.events
			SELECT gen_random_uuid(), 2, created_at, merchant, aggregatetype, aggregateid, type, '{}' FROM semel.events`)
		committed <- err
	}()
	r.Await(`pg_stat_activity WHERE wait_event = 'SyncRep'
		AND EXISTS (SELECT FROM pg_stat_replication WHERE sent_lsn >= pg_current_wal_flush_lsn())`)
	require.Never(t, func() bool { return r.fake.PartitionInfo("semel.payment", 0).HighWatermark > 1 }, time.Second, 50*time.Millisecond)
	standbys("")
	require.NoError(t, <-committed)
	require.Equal(t, r.Payloads(r.Merchant), r.published())
}

// The dump lacks events that readers have seen, and new events then take their positions.
func TestFeedAndRelaySkipNothingAfterDumpAndRestore(t *testing.T) {
	dump, restore, file := testenv.Need(t, "pg_dump"), testenv.Need(t, "pg_restore"), filepath.Join(t.TempDir(), "dump")
	run := func(program string, args ...string) {
		result := testnode.Run(t, exec.Command(program, args...))
		require.Zero(t, result.Status, result.Stderr)
	}
	r := newRig(testnode.New(t))
	r.Emit(r.Merchant, 3, "payment.captured")
	stop := r.start("--relay-lease=1s")
	r.caughtUp()
	run(dump, "-Fc", "-f", file, r.Config.DatabaseURL)
	r.Emit(r.Merchant, 2, "payment.failed")
	before := r.published()
	cursor := testnode.Decode[struct{ Next string }](r.Start().Get("/v1/events")).Next
	stop()

	restored := *r.Shop
	restored.Config.DatabaseURL = testdb.Private(t).URL()
	run(restore, "--no-owner", "-d", restored.Config.DatabaseURL, file)
	var err error
	restored.App, err = app.Open(t.Context(), restored.Config, app.ProcessorConfig{})
	require.NoError(t, err)
	t.Cleanup(restored.Close)
	r.Shop = &restored
	r.Emit(r.Merchant, 4, "payment.canceled")
	since := r.Payloads(r.Merchant)[3:]

	require.Contains(t, r.Start().Get("/v1/events?after="+cursor).Expect(http.StatusOK).Body, `"data":[`+strings.Join(since, ",")+`]`)
	r.start()
	require.Equal(t, append(before, since...), r.published())
	require.NotEmpty(t, r.status().Slot)
}
