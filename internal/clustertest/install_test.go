//go:build integration

package clustertest

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

// This installs the last commit, and not the working tree.
func TestInstalledFromAGitURLItTakesAPayment(t *testing.T) {
	t.Parallel()
	git, home := testenv.Need(t, "git"), t.TempDir()
	testenv.Need(t, "curl")
	checkout := strings.TrimSpace(succeeded(t, testnode.Run(t, exec.Command(git, "rev-parse", "--show-toplevel"))))
	clone := filepath.Join(home, "clone")
	succeeded(t, testnode.Run(t, exec.Command(git, "clone", "--depth=1", "file://"+checkout, clone)))
	install := exec.Command("go", "install", "-C", clone, "-ldflags=-s -w", "./cmd/semel")
	install.Env = append(os.Environ(), "GOBIN="+home)
	succeeded(t, testnode.Run(t, install))
	require.NoError(t, os.RemoveAll(clone))

	serve := exec.Command(filepath.Join(home, "semel"), "serve", "--listen=127.0.0.1:0")
	serve.Dir, serve.Env, serve.Stderr = "/", append(os.Environ(), "XDG_DATA_HOME="+filepath.Join(home, "data")), t.Output()
	output, err := serve.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, serve.Start())
	t.Cleanup(func() {
		require.NoError(t, serve.Process.Signal(syscall.SIGTERM))
		require.NoError(t, serve.Wait())
	})
	lines := bufio.NewScanner(output)
	for !strings.HasPrefix(strings.TrimSpace(lines.Text()), "curl ") {
		require.True(t, lines.Scan(), "no curl line was printed")
	}
	testnode.Eventually(t, "the pasted line is answered with a replayed charge", func() bool {
		answer := succeeded(t, testnode.Run(t, exec.Command("sh", "-c", lines.Text())))
		return strings.Contains(answer, "Idempotent-Replayed: true") && strings.Contains(answer, `"status":"captured"`)
	})
	require.DirExists(t, filepath.Join(home, "data", "semel", "postgres"))
}
