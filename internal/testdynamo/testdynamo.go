// Package testdynamo gives tests dynalite, which speaks DynamoDB's protocol on a loopback port.
package testdynamo

import (
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
)

// Start runs an empty server until the test ends, and returns its endpoint.
func Start(t testing.TB) string {
	t.Helper()
	port := testenv.FreePort(t)
	server := exec.CommandContext(t.Context(), testenv.Need(t, "dynalite"), "--host", "127.0.0.1", "--port", port, "--createTableMs", "0")
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	}, time.Minute, 20*time.Millisecond, "dynalite did not start")
	return "http://127.0.0.1:" + port
}
