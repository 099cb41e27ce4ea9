package localdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

// KeysSuffix, added to a backup's name, names the file that holds its encryption keys.
const KeysSuffix = ".keys"

// Backup writes a consistent copy of the database in dir to a new file, in pg_dump's custom format, while it is in
// use. With withKeys, it first writes the encryption keys to a second file. Neither appears until it is whole.
func Backup(ctx context.Context, dir, file string, withKeys bool) error {
	for _, name := range []string{file, file + KeysSuffix} {
		if exists(name) {
			return fmt.Errorf("%s exists already; name a new file", name)
		}
	}
	server, err := AttachExisting(ctx, dir)
	if err != nil {
		return err
	}
	defer server.Stop()
	dump, err := server.client(ctx, "pg_dump", "--format=custom", "--compress=1")
	if err != nil {
		return err
	}
	return create(file, func(draft *os.File) error {
		dump.Args = append(dump.Args, "--file", draft.Name())
		if err := run(dump); err != nil || !withKeys {
			return err
		}
		keys, err := server.EncryptionKeys()
		if err != nil {
			return err
		}
		return writeKeys(file+KeysSuffix, keys)
	})
}

// Restore makes the database in dir, which must have none, from a file that Backup wrote. It loads a new cluster
// aside, and puts that in place only if check accepts it. Keys, unless empty, become the directory's key ring.
func Restore(ctx context.Context, dir, file, keys string, check func(databaseURL string) error) error {
	if _, err := os.Stat(file); err != nil {
		return err
	}
	data, err := openDataDir(dir)
	if err != nil {
		return err
	}
	// Holding this keeps anyone from creating a cluster meanwhile.
	running, err := tryLock(data.path(runningLock), syscall.LOCK_EX)
	defer unlock(running)
	if errors.Is(err, errLocked) || exists(data.path(homeDir)) {
		return fmt.Errorf("%s has a database already, and restore overwrites nothing; move it away, or name a new --data-dir", data)
	}
	if err != nil {
		return err
	}
	draft := dataDir(data.path("restore.new"))
	// The server of an interrupted restore may still be shutting down.
	if err := poll(ctx, func() (bool, error) { return !draft.running(), nil }); err != nil {
		return err
	}
	if err := os.RemoveAll(string(draft)); err != nil {
		return err
	}
	defer os.RemoveAll(string(draft))
	if err := draft.load(ctx, file, check); err != nil {
		return err
	}
	if keys != "" {
		// A key file without a cluster may be the only copy of a key.
		if old, _ := os.ReadFile(data.path(keysFile)); len(old) > 0 && !strings.Contains(keys, strings.TrimSpace(string(old))) {
			keys += "," + strings.TrimSpace(string(old))
		}
		if err := writeKeys(data.path(keysFile), keys); err != nil {
			return err
		}
	}
	return publish(draft.path(homeDir), data.path(homeDir))
}

func (d dataDir) load(ctx context.Context, file string, check func(databaseURL string) error) error {
	server, err := Attach(ctx, string(d))
	if err != nil {
		return err
	}
	defer server.Stop()
	restore, err := server.client(ctx, "pg_restore", "--exit-on-error", "--no-owner", "--no-privileges",
		"--jobs", strconv.Itoa(min(runtime.NumCPU(), 8)), "--", file)
	if err != nil {
		return err
	}
	if err := run(restore); err != nil {
		return fmt.Errorf("%s could not be restored: %w", file, err)
	}
	if err := server.exec(ctx, "ANALYZE"); err != nil {
		return err
	}
	if err := check(server.URL()); err != nil {
		return err
	}
	return server.Stop()
}

// client prepares one of PostgreSQL's client programs, of the server's own version, to run on its database.
func (s *Server) client(ctx context.Context, program string, args ...string) (*exec.Cmd, error) {
	version, err := s.dir.version()
	if err != nil {
		return nil, err
	}
	binaries, err := findBinaries(ctx, version, s.dir.serverAccount())
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(binaries, program), append([]string{"--dbname", s.URL()}, args...)...)
	cmd.Env = environment()
	return cmd, nil
}
