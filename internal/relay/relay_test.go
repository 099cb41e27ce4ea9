package relay_test

import (
	"context"
	"encoding/pem"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/relay"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// rig is a shop and brokers.
type rig struct {
	*testnode.Shop
	brokers []string
	fake    *kfake.Cluster
}

func newRig(shop *testnode.Shop, options ...kfake.Opt) rig {
	cluster, err := kfake.NewCluster(append(options, kfake.NumBrokers(1), kfake.SeedTopics(1, "semel.payment"))...)
	require.NoError(shop.T, err)
	shop.T.Cleanup(cluster.Close)
	return rig{shop, cluster.ListenAddrs(), cluster}
}

func (r rig) start(flags ...string) (stop func()) {
	var config relay.Config
	_, err := kong.Must(&config).Parse(append(flags, "--kafka-brokers="+r.brokers[0]))
	require.NoError(r.T, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- relay.Run(ctx, r.Store, config) }()
	stop = sync.OnceFunc(func() { cancel(); require.NoError(r.T, <-ended) })
	r.T.Cleanup(stop)
	return stop
}

func (r rig) status() relay.Status {
	statuses, err := relay.Statuses(r.T.Context(), r.Store)
	require.NoError(r.T, err)
	return append(statuses, relay.Status{})[0]
}

func (r rig) caughtUp() {
	r.T.Helper()
	testnode.Eventually(r.T, "the relay has caught up", func() bool { s := r.status(); return s.Active && s.LagEvents == 0 })
}

// records reads a topic until enough says so.
func (r rig) records(topic string, enough func([]*kgo.Record) bool) (records []*kgo.Record) {
	r.T.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(r.brokers...), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond), kgo.MetadataMinAge(time.Second))
	require.NoError(r.T, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(r.T.Context(), 3*testnode.Patience)
	defer cancel()
	for len(records) == 0 || !enough(records) {
		records = append(records, client.PollFetches(ctx).Records()...)
		require.NoError(r.T, ctx.Err(), "only %d records came", len(records))
	}
	return records
}

// published is all of the fake's one partition, once the relay has caught up.
func (r rig) published() (values []string) {
	r.T.Helper()
	r.caughtUp()
	end := r.fake.PartitionInfo("semel.payment", 0).HighWatermark
	for _, record := range r.records("semel.payment", func(got []*kgo.Record) bool { return int64(len(got)) >= end }) {
		values = append(values, string(record.Value))
	}
	return values
}

func (r rig) lsn(sql string, args ...any) (lsn pglogrepl.LSN) {
	require.NoError(r.T, r.Store.Pool.QueryRow(r.T.Context(), sql, args...).Scan(&lsn))
	return lsn
}

func (r rig) confirmed() pglogrepl.LSN {
	return r.lsn(`SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1`, r.status().Slot)
}

func TestBackfillsThenStreamsInCommitOrderAndHandsOver(t *testing.T) {
	t.Parallel()
	r := newRig(testnode.New(t))
	other, _ := r.NewMerchant(false)
	r.Emit(r.Merchant, 600, "payment.authorized", "payment.captured")
	stop := r.start()
	want := r.Payloads(r.Merchant)
	require.Equal(t, want, r.published())
	require.NotEmpty(t, r.status().Slot)

	r.start()
	for n := range 6 {
		if n == 3 {
			stop()
		}
		r.Emit(other, 1, "payment.captured")
		r.Emit(r.Merchant, 1, "payment.captured")
		want = append(want, r.Payloads(other)[n], r.Payloads(r.Merchant)[1200+n])
	}
	require.Equal(t, want, r.published(), "each once, with merchants interleaved as they committed")

	require.NoError(t, feed.Expire(t.Context(), r.Store, time.Now().Add(time.Hour)))
	require.Len(t, r.Payloads(r.Merchant), 1)
	end := r.lsn(`SELECT pg_current_wal_flush_lsn()::text`)
	testnode.Eventually(t, "the idle slot has passed the expiry", func() bool { return r.confirmed() >= end })
	require.Equal(t, want, r.published(), "expiry emits nothing")
	require.ErrorContains(t, relay.Drop(t.Context(), r.Store, "main"), "is running")
}

func TestConfirmsNothingThatTheBrokerHasNotAcknowledged(t *testing.T) {
	t.Parallel()
	r := newRig(testnode.New(t))
	r.Emit(r.Merchant, 1, "payment.captured")
	r.start()
	r.caughtUp()
	var (
		refusals atomic.Int32
		refusing atomic.Bool
	)
	refusing.Store(true)
	r.fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		refusals.Add(1)
		return nil, context.Canceled, refusing.Load()
	})
	r.Emit(r.Merchant, 3, "payment.captured")
	end := r.lsn(`SELECT pg_current_wal_flush_lsn()::text`)
	testnode.Eventually(t, "the relay has tried for a while", func() bool { return refusals.Load() >= 3 && r.status().LagSeconds > 1.5 })
	require.EqualValues(t, 3, r.status().LagEvents)
	require.Less(t, r.confirmed(), end)
	refusing.Store(false)
	require.Equal(t, r.Payloads(r.Merchant), r.published())
}

func TestRepairsFromTheTableWhatTheSlotHasLost(t *testing.T) {
	t.Parallel()
	r := newRig(testnode.New(t))
	r.Emit(r.Merchant, 1, "payment.captured")
	const skip = `SELECT pg_replication_slot_advance($1, pg_current_wal_flush_lsn())`
	for _, loss := range []struct {
		sql   string
		later int
	}{{`SELECT pg_drop_replication_slot($1)`, 0}, {skip, 0}, {skip, 2}} {
		stop := r.start()
		require.Equal(t, r.Payloads(r.Merchant), r.published())
		stop()
		r.Await("pg_replication_slots WHERE NOT active AND slot_name = $1", r.status().Slot)
		r.Emit(r.Merchant, 3, "payment.captured")
		r.Exec(loss.sql, r.status().Slot)
		r.Emit(r.Merchant, loss.later, "payment.captured")
	}
	stop := r.start()
	require.Equal(t, r.Payloads(r.Merchant), r.published())
	stop()

	slot := r.status().Slot
	require.NoError(t, relay.Drop(t.Context(), r.Store, "main"))
	require.Zero(t, r.status())
	require.Zero(t, r.Count("pg_replication_slots WHERE slot_name = $1", slot))
}

func TestFollowsTheTableWithoutTheRightToReplicate(t *testing.T) {
	t.Parallel()
	r := newRig(testnode.New(t))
	r.Exec(`DO $$ BEGIN CREATE ROLE unprivileged LOGIN; EXCEPTION WHEN duplicate_object THEN NULL; END $$`)
	address, err := url.Parse(r.Config.DatabaseURL)
	require.NoError(t, err)
	query := address.Query()
	query.Set("user", "unprivileged")
	address.RawQuery = query.Encode()
	r.start("--replication-url=" + address.String())
	for range 2 {
		r.Emit(r.Merchant, 2, "payment.authorized", "payment.captured")
		require.Equal(t, r.Payloads(r.Merchant), r.published())
	}
	require.Empty(t, r.status().Slot)
}

func TestLogsInWithSASLOverTLS(t *testing.T) {
	t.Parallel()
	certified, ca := httptest.NewTLSServer(nil), filepath.Join(t.TempDir(), "ca.pem")
	certified.Close()
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw}), 0o600))
	r := newRig(testnode.New(t), kfake.TLS(certified.TLS), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "relay", "secret"))
	r.Emit(r.Merchant, 2, "payment.captured")
	r.start("--kafka-ca="+ca, "--kafka-user=relay", "--kafka-password=secret", "--relay-source=table")
	r.caughtUp()
	require.EqualValues(t, 2, r.fake.PartitionInfo("semel.payment", 0).HighWatermark)
}
