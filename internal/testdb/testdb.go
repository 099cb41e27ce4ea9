// Package testdb gives tests empty databases in one throw-away PostgreSQL per test binary.
package testdb

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/localdb"
)

var (
	started   atomic.Pointer[localdb.Server]
	databases atomic.Int64
)

// cheap is a cluster that is erased even if the test binary is killed. It survives SIGKILL, but
// not a power cut.
func cheap() localdb.Options {
	return localdb.Options{Temporary: true, Settings: map[string]string{
		"fsync": "off", "full_page_writes": "off", "shared_buffers": "64MB", "wal_buffers": "4MB",
		"max_connections": "300", "autovacuum_naptime": "1min", "max_replication_slots": "32", "max_wal_senders": "32",
	}}
}

// cluster starts with the first test that needs it.
var cluster = sync.OnceValues(func() (*localdb.Server, error) {
	dir, err := os.MkdirTemp("", "semel-test-")
	if err != nil {
		return nil, err
	}
	server, err := localdb.Start(context.Background(), dir, cheap())
	started.Store(server)
	return server, err
})

// Main is the TestMain of a package that calls URL.
func Main(m *testing.M) {
	status := m.Run()
	if server := started.Load(); server != nil {
		if err := server.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			status = 1
		}
	}
	os.Exit(status)
}

// URL creates an empty database, which lasts as long as the test binary.
func URL(t testing.TB) string {
	t.Helper()
	server, err := cluster()
	require.NoError(t, err)
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, server.URL())
	require.NoError(t, err)
	defer conn.Close(ctx)
	name := fmt.Sprint("test", databases.Add(1))
	_, err = conn.Exec(ctx, "CREATE DATABASE "+name+" TEMPLATE template0")
	require.NoError(t, err)
	return strings.Replace(server.URL(), "/"+conn.Config().Database+"?", "/"+name+"?", 1)
}
