//go:build integration

package rediscache_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testredis"
)

func awaitReply(t *testing.T, server *testredis.Server, want string, command ...string) {
	t.Helper()
	eventually(t, func() bool {
		reply, err := server.Try(command...)
		return err == nil && strings.Contains(reply.String(), want)
	})
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	primary := testredis.StartReal(t, "--repl-diskless-sync-delay", "0")
	replica := testredis.StartReal(t, "--replicaof", "127.0.0.1", primary.Port())
	awaitReply(t, replica, "master_link_status:up", "INFO", "replication")
	settings := filepath.Join(t.TempDir(), "sentinel.conf")
	require.NoError(t, os.WriteFile(settings, fmt.Appendf(nil,
		"sentinel monitor keys 127.0.0.1 %s 1\nsentinel down-after-milliseconds keys 2000\nsentinel failover-timeout keys 5000\n",
		primary.Port()), 0o600))
	sentinel := testredis.StartReal(t, settings, "--sentinel")
	url := sentinel.URL() + "?master_set=keys"
	t.Run("suite", func(t *testing.T) { runSuite(t, url) })

	awaitReply(t, sentinel, replica.Port(), "SENTINEL", "REPLICAS", "keys")
	cache := open(t, url)
	s := newService(t, cache)
	s.load(t)
	s.awaitCacheUse(t)
	primary.Stop()
	awaitReply(t, replica, "role:master", "INFO", "replication")
	s.awaitCacheUse(t)
}

func TestCluster(t *testing.T) {
	t.Parallel()
	const slots = 16384
	shards, buses := make([]*testredis.Server, 3), make([]string, 3)
	for i := range shards {
		buses[i] = testenv.FreePort(t)
		shards[i] = testredis.StartReal(t, "--cluster-enabled", "yes", "--cluster-port", buses[i])
		shards[i].Do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/3), strconv.Itoa((i+1)*slots/3-1))
		shards[i].Do("CLUSTER", "MEET", "127.0.0.1", shards[0].Port(), buses[0])
	}
	for _, shard := range shards {
		awaitReply(t, shard, "cluster_state:ok", "CLUSTER", "INFO")
	}
	t.Run("suite", func(t *testing.T) { runSuite(t, shards[0].URL()) })

	cache := open(t, shards[0].URL())
	s := newService(t, cache)
	progress := s.load(t)
	for _, shard := range shards {
		eventually(t, func() bool { return len(shard.Keys("idempotency::*")) > 0 })
	}
	thaw := shards[1].Freeze()
	eventually(t, func() bool { return !cache.Up() })
	progress()
	thaw()
	s.awaitCacheUse(t)
}
