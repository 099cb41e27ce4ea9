package testenv

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/child"
)

// FreeAddr is child.FreeAddr.
func FreeAddr(t testing.TB) string {
	t.Helper()
	address, err := child.FreeAddr()
	require.NoError(t, err)
	return address
}

// FreePort is child.FreePort.
func FreePort(t testing.TB) string {
	t.Helper()
	port, err := child.FreePort()
	require.NoError(t, err)
	return port
}

// Freeze stops a child process until thaw is called. It waits for that, because the threads run on after SIGSTOP
// until one of them is scheduled to take it.
func Freeze(t testing.TB, process *os.Process) (thaw func()) {
	t.Helper()
	require.NoError(t, process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	err := error(syscall.EINTR)
	for err == syscall.EINTR { //nolint:errorlint // A bare errno.
		_, err = syscall.Wait4(process.Pid, &status, syscall.WUNTRACED, nil)
	}
	require.NoError(t, err)
	require.False(t, status.Exited() || status.Signaled(), "the process has ended")
	return func() { require.NoError(t, process.Signal(syscall.SIGCONT)) }
}

// Serve runs a server until the test ends. It returns what that prints, up to and with the first line that has ready.
func Serve(t testing.TB, server *exec.Cmd, ready string) (printed string) {
	t.Helper()
	server.Stderr = t.Output()
	output, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() { Stop(server) })
	for lines := bufio.NewScanner(output); !strings.Contains(printed, ready); printed += lines.Text() + "\n" {
		require.True(t, lines.Scan(), "%s ended before it printed %q:\n%s", server.Path, ready, printed)
	}
	go func() { _, _ = io.Copy(io.Discard, output) }()
	return printed
}

// Stop drains a server and waits for its end. It may be frozen, or have ended already.
func Stop(server *exec.Cmd) {
	_ = server.Process.Signal(syscall.SIGCONT)
	_ = server.Process.Signal(syscall.SIGTERM)
	_ = server.Wait()
}
