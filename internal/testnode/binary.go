package testnode

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// build keeps one binary for each checkout, so that only the first test package to ask pays for linking it.
var build = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "semel-test", fmt.Sprintf("%.8x", sha256.Sum256(module)))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	path := filepath.Join(dir, "semel")
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "github.com/semel/semel/cmd/semel").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return path, nil
})

// Binary builds the semel command and returns its path.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	require.NoError(t, err)
	return path
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Command prepares a semel command on the shop's database and sandbox.
func (s *Shop) Command(args ...string) *exec.Cmd {
	command := exec.Command(Binary(s.T), args...)
	command.Env = append(os.Environ(), "SEMEL_DATA_DIR="+s.Config.DataDir, "SEMEL_DATABASE_URL="+s.Config.DatabaseURL,
		"SEMEL_ENCRYPTION_KEYS="+s.Config.EncryptionKeys, "SEMEL_SANDBOX_URL="+s.SandboxURL)
	return command
}

// Semel runs a semel command on the shop's database and sandbox.
func (s *Shop) Semel(args ...string) Result { return Run(s.T, s.Command(args...)) }

// Run runs a command to its end.
func Run(t testing.TB, command *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err, exit := command.Run(), (*exec.ExitError)(nil); !errors.As(err, &exit) {
		require.NoError(t, err)
	}
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}
