package localdb

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/keyring"
)

const patience = 2 * time.Minute

func cheap() Options {
	return Options{Settings: map[string]string{"fsync": "off", "shared_buffers": "16MB", "wal_buffers": "1MB"}}
}

// TestMain doubles as a process that serves from a directory until its input ends.
func TestMain(m *testing.M) {
	dir := os.Getenv("TEST_SERVE_DIR")
	if dir == "" {
		os.Exit(m.Run())
	}
	options := cheap()
	options.Temporary = os.Getenv("TEST_TEMPORARY") != ""
	server, err := Start(context.Background(), dir, options)
	if err == nil {
		fmt.Println(server.URL())
		_, _ = io.Copy(io.Discard, os.Stdin)
		err = server.Stop()
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

type process struct {
	*exec.Cmd
	input  io.Closer
	output *bufio.Reader
}

func spawn(t *testing.T, dir string, adjust ...func(*exec.Cmd)) process {
	program, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), program)
	cmd.Env = append(os.Environ(), "TEST_SERVE_DIR="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	for _, change := range adjust {
		change(cmd)
	}
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait()
		waitUntilStopped(t, dir)
	})
	return process{cmd, input, bufio.NewReader(output)}
}

func (p process) url(t *testing.T) string {
	line, _ := p.output.ReadString('\n')
	require.True(t, strings.HasPrefix(line, "postgres://"), line)
	return strings.TrimSpace(line)
}

func waitUntilStopped(t *testing.T, dir string) {
	require.Eventually(t, func() bool { return !dataDir(dir).running() }, patience, pollInterval)
}

func start(t *testing.T, dir string, options Options) *Server {
	server, err := Start(t.Context(), dir, options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Stop()) })
	return server
}

func ask(ctx context.Context, url, sql string) (answer string, err error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil || len(results[0].Rows) == 0 {
		return "", err
	}
	return string(results[0].Rows[0][0]), nil
}

func mustAsk(t *testing.T, url, sql string) string {
	t.Helper()
	answer, err := ask(t.Context(), url, sql)
	require.NoError(t, err)
	return answer
}

// The steps share one cluster, because making one is the slow part.
func TestLifeOfADataDirectory(t *testing.T) {
	private := t.TempDir()
	require.NoError(t, os.Chmod(private, 0o700))
	dir := filepath.Join(private, strings.Repeat("long, ", 20)+"dir's név")
	const rows = "SELECT count(*) FROM kept"
	var keys, mark string

	t.Run("the first start makes a private database and a key", func(t *testing.T) {
		server := start(t, dir, cheap())
		mustAsk(t, server.URL(), "CREATE TABLE kept AS SELECT 1")
		require.Empty(t, mustAsk(t, server.URL(), "SHOW listen_addresses"))
		mark = mustAsk(t, server.URL(), "SHOW semel.copy")
		var err error
		keys, err = server.EncryptionKeys()
		require.NoError(t, err)
		_, err = keyring.Parse(keys)
		require.NoError(t, err)
		for path, mode := range map[string]os.FileMode{private: 0o700, server.dir.path(homeDir): 0o700, server.dir.path(keysFile): 0o600} {
			info, err := os.Stat(path)
			require.NoError(t, err)
			require.Equal(t, mode, info.Mode().Perm(), path)
		}

		_, err = Start(t.Context(), dir, cheap())
		require.ErrorIs(t, err, ErrInUse)
		require.NoError(t, server.Stop())
		require.False(t, server.dir.running())
	})

	t.Run("a command starts it with durable settings, and it outlives that command for serve", func(t *testing.T) {
		command, err := Attach(t.Context(), dir)
		require.NoError(t, err)
		for _, setting := range []string{"fsync", "synchronous_commit", "full_page_writes", "data_checksums"} {
			require.Equal(t, "on", mustAsk(t, command.URL(), "SHOW "+setting), setting)
		}
		server := start(t, dir, Options{})
		require.NoError(t, command.Stop())
		require.Equal(t, "1", mustAsk(t, server.URL(), rows))
	})

	t.Run("commands come and go at once", func(t *testing.T) {
		var group errgroup.Group
		for range 6 {
			group.Go(func() error {
				for range 2 {
					command, err := Attach(t.Context(), dir)
					if err != nil {
						return err
					}
					defer command.Stop()
					if _, err := ask(t.Context(), command.URL(), rows); err != nil {
						return err
					}
					if err := command.Stop(); err != nil {
						return err
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
		waitUntilStopped(t, dir)
	})

	t.Run("it stops when its user is killed", func(t *testing.T) {
		user := spawn(t, dir)
		mustAsk(t, user.url(t), "INSERT INTO kept VALUES (2)")
		group, err := syscall.Getpgid(dataDir(dir).postmaster().pid)
		require.NoError(t, err)
		require.NotEqual(t, user.Process.Pid, group, "Ctrl-C would reach PostgreSQL")
		require.NoError(t, user.Process.Kill())
		waitUntilStopped(t, dir)
	})

	t.Run("it recovers from a crash, though another process now has its id", func(t *testing.T) {
		server := start(t, dir, cheap())
		mustAsk(t, server.URL(), "INSERT INTO kept VALUES (3)")
		require.NoError(t, server.Crash(t.Context()))
		<-server.Done()

		stranger := exec.CommandContext(t.Context(), "sleep", "600")
		stranger.SysProcAttr = &syscall.SysProcAttr{Credential: server.dir.serverAccount().credential()}
		require.NoError(t, stranger.Start())
		t.Cleanup(func() { _ = stranger.Wait() })
		pidFile := server.dir.path(homeDir, clusterDir, "postmaster.pid")
		text, err := os.ReadFile(pidFile)
		require.NoError(t, err)
		_, rest, _ := strings.Cut(string(text), "\n")
		require.NoError(t, os.WriteFile(pidFile, fmt.Appendf(nil, "%d\n%s", stranger.Process.Pid, rest), 0o600))

		require.NoError(t, server.Restart(t.Context()))
		require.Equal(t, "3", mustAsk(t, server.URL(), rows))
		again, err := server.EncryptionKeys()
		require.NoError(t, err)
		require.Equal(t, keys, again)
		require.Equal(t, mark, mustAsk(t, server.URL(), "SHOW semel.copy"), "a restart looks like a restore")
	})

	t.Run("a failed start says why", func(t *testing.T) {
		_, err := Start(t.Context(), dir, Options{Settings: map[string]string{"shared_buffers": "plenty"}})
		require.ErrorContains(t, err, `"shared_buffers": "plenty"`)
	})

	t.Run("another version's data is refused and kept, and a lost key is not replaced", func(t *testing.T) {
		versionFile := dataDir(dir).path(homeDir, clusterDir, "PG_VERSION")
		version, err := os.ReadFile(versionFile)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(versionFile, []byte("99\n"), 0o600))
		_, err = Attach(t.Context(), dir)
		require.ErrorContains(t, err, "needs PostgreSQL 99")

		require.NoError(t, os.WriteFile(versionFile, version, 0o600))
		require.NoError(t, os.Remove(dataDir(dir).path(keysFile)))
		server := start(t, dir, cheap())
		require.Equal(t, "3", mustAsk(t, server.URL(), rows))
		_, err = server.EncryptionKeys()
		require.ErrorIs(t, err, os.ErrNotExist)
	})
}
