//go:build integration

package clustertest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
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
	serve.Dir, serve.Env = "/", append(os.Environ(), "XDG_DATA_HOME="+filepath.Join(home, "data"))
	curl := regexp.MustCompile(`curl .*`).FindString(testenv.Serve(t, serve, "curl "))
	testnode.Eventually(t, "the pasted line is answered with a replayed charge", func() bool {
		answer := succeeded(t, testnode.Run(t, exec.Command("sh", "-c", curl)))
		return strings.Contains(answer, "Idempotent-Replayed: true") && strings.Contains(answer, `"status":"captured"`)
	})
	require.DirExists(t, filepath.Join(home, "data", "semel", "postgres"))
	testenv.Stop(serve)
	require.True(t, serve.ProcessState.Success())
}
