package testdb

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/testenv"
)

// Private starts a server that the test may crash and reconfigure. It also listens on TCP.
func Private(t testing.TB, adjust ...func(*localdb.Options)) *localdb.Server {
	t.Helper()
	options := cheap()
	options.TCP = true
	for _, change := range adjust {
		change(&options)
	}
	server, err := localdb.Start(t.Context(), t.TempDir(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Stop()) })
	return server
}

// Pooled puts PgBouncer in transaction mode before a private server, and returns its URL. So few connections take
// turns that a client seldom gets the same one twice.
func Pooled(t testing.TB, server *localdb.Server) string {
	t.Helper()
	program, port, settings := testenv.Need(t, "pgbouncer"), testenv.FreePort(t), filepath.Join(t.TempDir(), "pgbouncer.ini")
	target, err := pgx.ParseConfig(server.TCPURL())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(settings, fmt.Appendf(nil, `[databases]
pooled = host=127.0.0.1 port=%d dbname=%s user=%s password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
default_pool_size = 4
max_client_conn = 200
`, target.Port, target.Database, target.User, target.Password, port), 0o600))
	bouncer := exec.Command(program, "--quiet", settings)
	if os.Geteuid() == 0 {
		bouncer.Args = append(bouncer.Args, "--user", "nobody")
	}
	require.NoError(t, bouncer.Start())
	t.Cleanup(func() { _, _ = bouncer.Process.Kill(), bouncer.Wait() })
	url := "postgres://any@127.0.0.1:" + port + "/pooled?sslmode=disable"
	require.Eventually(t, func() bool {
		conn, err := pgx.Connect(t.Context(), url)
		return err == nil && conn.Close(t.Context()) == nil
	}, time.Minute, 20*time.Millisecond, "PgBouncer did not start")
	return url
}
