//go:build integration && linux

package localdb

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
)

func TestKillDuringCreationLeavesNothingHalfMade(t *testing.T) {
	dir := t.TempDir()
	first := spawn(t, dir)
	require.Eventually(t, func() bool {
		return exists(filepath.Join(dir, homeDir+".new", clusterDir, "PG_VERSION")) || exists(filepath.Join(dir, homeDir))
	}, patience, pollInterval)
	require.NoError(t, first.Process.Kill())

	second := spawn(t, dir)
	require.Equal(t, "semel", mustAsk(t, second.url(t), "SELECT current_database()"))
	require.NoDirExists(t, filepath.Join(dir, homeDir+".new"))
}

func TestTemporaryDirectoryIsErasedAfterAKill(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	server := spawn(t, dir, func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "TEST_TEMPORARY=1") })
	server.url(t)
	require.NoError(t, server.Process.Kill())
	require.Eventually(t, func() bool { return !exists(dir) }, patience, pollInterval)
}

func TestServerStopsWhenItsSupervisorIsKilled(t *testing.T) {
	server := start(t, t.TempDir(), cheap())
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", server.dir.postmaster().pid))
	require.NoError(t, err)
	var pid, parent int
	var name, state string
	_, err = fmt.Sscan(string(stat), &pid, &name, &state, &parent)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(parent, syscall.SIGKILL))
	<-server.Done()
	require.NoError(t, server.Restart(t.Context()))
}

// openDir is a directory that every user can enter.
func openDir(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	return dir
}

func TestOtherUsersCannotConnect(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	server := start(t, openDir(t), cheap())
	psql := func(who account) (string, error) {
		cmd := exec.CommandContext(t.Context(), testenv.Need(t, "psql"), server.URL(), "-XAtc", "SELECT 42")
		cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", environment(), &syscall.SysProcAttr{Credential: who.credential()}
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	output, err := psql(account{})
	require.NoError(t, err, output)
	require.Equal(t, "42\n", output)

	shared, err := setupAccount()
	require.NoError(t, err)
	output, err = psql(shared)
	require.Error(t, err)
	require.Contains(t, output, "Permission denied")
	_, err = user.LookupId(fmt.Sprint(server.dir.serverAccount().UID))
	require.Error(t, err, "the server runs under an account that exists")
}

func TestRootDoesNotTakeAnOrdinaryUsersDirectory(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	owner, err := setupAccount()
	require.NoError(t, err)
	dir := openDir(t)
	self, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	program := filepath.Join(openDir(t), "semel")
	require.NoError(t, os.WriteFile(program, self, 0o755))
	require.NoError(t, owner.take(dir))
	serveAsOwner := func(sql string) string {
		server := spawn(t, dir, func(cmd *exec.Cmd) {
			cmd.Path, cmd.Dir, cmd.SysProcAttr.Credential = program, "/", owner.credential()
		})
		answer := mustAsk(t, server.url(t), sql)
		require.NoError(t, server.input.Close())
		require.NoError(t, server.Wait())
		return answer
	}

	_, err = Attach(t.Context(), dir)
	require.ErrorContains(t, err, "run this command as that user")
	serveAsOwner("CREATE TABLE kept AS SELECT 1")
	asRoot, err := Attach(t.Context(), dir)
	require.NoError(t, err)
	mustAsk(t, asRoot.URL(), "CREATE TABLE added AS SELECT 2")
	require.NoError(t, asRoot.Stop())
	require.Equal(t, "2", serveAsOwner("TABLE added"))
}

func TestStandbyFollowsAndIsPromoted(t *testing.T) {
	options := cheap()
	options.TCP = true
	primary := start(t, t.TempDir(), options)
	_, err := ask(t.Context(), strings.Replace(primary.TCPURL(), primary.password, "wrong", 1), "SELECT 1")
	require.ErrorContains(t, err, "password authentication failed")

	options.StandbyOf = primary.TCPURL()
	standby := start(t, t.TempDir(), options)
	mustAsk(t, primary.TCPURL(), "CREATE TABLE kept AS SELECT 1")
	require.Eventually(t, func() bool {
		answer, _ := ask(t.Context(), standby.TCPURL(), "TABLE kept")
		return answer == "1"
	}, patience, pollInterval)
	require.NoError(t, primary.Crash(t.Context()))
	require.NoError(t, standby.Promote(t.Context()))
	mustAsk(t, standby.TCPURL(), "INSERT INTO kept VALUES (2)")
}
