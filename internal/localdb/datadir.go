package localdb

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/semel/semel/keyring"
)

const (
	keysFile   = "encryption.keys"
	logFile    = "postgres.log"
	homeDir    = "postgres"
	clusterDir = "data" // within homeDir

	// socketSetting is homeDir as the server sees it. Being relative, it is short and needs no access to parents.
	socketSetting = ".."
	logSizeMax    = 16 << 20
)

// dataDir is an absolute path.
type dataDir string

func openDataDir(dir string) (dataDir, error) {
	dir, err := filepath.Abs(cmp.Or(dir, DefaultDir()))
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return "", fmt.Errorf("data directory: %w", err)
	}
	data := dataDir(dir)
	if owner := ownerOf(dir); os.Geteuid() == 0 && owner.UID != 0 && !exists(data.path(homeDir)) {
		return "", fmt.Errorf("data directory %s belongs to user %d, who could not use a database made by root; run this command as that user, or name a new directory", dir, owner.UID)
	}
	return data, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func (d dataDir) path(names ...string) string {
	return filepath.Join(string(d), filepath.Join(names...))
}

// version is the cluster's major version, or 0 if there is no cluster yet.
func (d dataDir) version() (int, error) {
	if !exists(d.path(homeDir)) {
		return 0, nil
	}
	text, err := os.ReadFile(d.path(homeDir, clusterDir, "PG_VERSION"))
	if err != nil {
		return 0, fmt.Errorf("the cluster is unreadable, and was left as it is: %w", err)
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || version <= 0 {
		return 0, fmt.Errorf("the cluster has an unknown PG_VERSION %q, and was left as it is", text)
	}
	return version, nil
}

// copyMark differs between a cluster and any copy of its files, which may be an older one put back. It is part of
// the epoch. PG_VERSION is never written again, and no copy can keep a file's change time.
func (d dataDir) copyMark() string {
	var stat unix.Stat_t
	_ = unix.Stat(d.path(homeDir, clusterDir, "PG_VERSION"), &stat) // It has just been read.
	return strconv.FormatInt(stat.Ctim.Nano(), 10)
}

// postmaster is what postmaster.pid says; the file outlives a crash.
type postmaster struct {
	pid   int
	port  string
	ours  bool // started by this package, and not by hand
	ready bool
}

func (d dataDir) postmaster() postmaster {
	text, _ := os.ReadFile(d.path(homeDir, clusterDir, "postmaster.pid"))
	lines := append(strings.Split(string(text), "\n"), make([]string, 8)...)
	pid, _ := strconv.Atoi(lines[0])
	return postmaster{pid: pid, port: lines[3], ours: lines[4] == socketSetting, ready: strings.TrimSpace(lines[7]) == "ready"}
}

// forgetCrash removes the lock files of a server known to be dead. PostgreSQL would trust the process id in them,
// which after a reboot or in a container may be a zombie's or another program's.
func (d dataDir) forgetCrash() error {
	state := d.postmaster()
	if !state.ours {
		return nil
	}
	return errors.Join(
		os.RemoveAll(d.path(homeDir, ".s.PGSQL."+state.port+".lock")),
		os.Remove(d.path(homeDir, clusterDir, "postmaster.pid")))
}

func (d dataDir) openLog() (*os.File, error) {
	return os.OpenFile(d.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// rotateLog keeps one older log. It copies and truncates, because the server holds the file open.
func (d dataDir) rotateLog() error {
	if info, err := os.Stat(d.path(logFile)); err != nil || info.Size() < logSizeMax {
		return err
	}
	text, err := os.ReadFile(d.path(logFile))
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(d.path(logFile+".1"), text, 0o600), os.Truncate(d.path(logFile), 0))
}

func (d dataDir) logTail() string {
	text, _ := os.ReadFile(d.path(logFile))
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-8):], "\n")
}

// EncryptionKeys returns the data directory's key ring, in the form that keyring.Parse reads.
func (s *Server) EncryptionKeys() (string, error) {
	text, err := os.ReadFile(s.dir.path(keysFile))
	if err != nil {
		return "", fmt.Errorf("the database's encryption keys: %w; put the file back, or set SEMEL_ENCRYPTION_KEYS", err)
	}
	return strings.TrimSpace(string(text)), nil
}

// ensureKeys runs only before a cluster is created, so that a lost key is reported and never replaced by a new one.
func (d dataDir) ensureKeys() error {
	if exists(d.path(keysFile)) {
		return nil
	}
	return writeKeys(d.path(keysFile), keyring.Generate())
}

func writeKeys(path, keys string) error {
	return create(path, func(draft *os.File) error {
		_, err := fmt.Fprintln(draft, keys)
		return err
	})
}

// create makes a file that only its owner can read, and that appears once fill has succeeded.
func create(path string, fill func(draft *os.File) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(fill(draft), draft.Close()); err != nil {
		return err
	}
	return publish(draft.Name(), path)
}

// publish renames a finished file or directory into place, durably.
func publish(draft, final string) error {
	if err := syncPath(draft); err != nil {
		return err
	}
	if err := os.Rename(draft, final); err != nil {
		return err
	}
	return syncPath(filepath.Dir(final))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
