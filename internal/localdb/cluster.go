package localdb

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// runner runs PostgreSQL's programs on the files in one directory.
type runner struct {
	binaries string
	account  account
	home     *os.File
	running  *os.File
}

// path names a file in the runner's directory. Under another account it goes through the inherited descriptor, so
// that the directory may lie under one that the account cannot enter, such as /root.
func (r runner) path(name string) string {
	if r.account != (account{}) && inheritedHome != "" {
		return filepath.Join(inheritedHome, name)
	}
	return filepath.Join(r.home.Name(), name)
}

func (r runner) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(r.binaries, program), args...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = "/", append(environment(), keepFreedMemory), []*os.File{r.home, r.running}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: r.account.credential(), Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	return cmd
}

func run(cmd *exec.Cmd) error {
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, strings.TrimSpace(complaints.String()))
	}
	return nil
}

// createCluster builds a cluster aside and renames it into place, so that an interruption leaves none at all.
func (s *Server) createCluster(ctx context.Context, binaries string, running *os.File) error {
	setup, err := setupAccount()
	if err != nil {
		return err
	}
	if err := s.dir.ensureKeys(); err != nil {
		return err
	}
	draft := s.dir.path(homeDir + ".new")
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	if err := os.Mkdir(draft, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := setup.take(draft); err != nil {
		return err
	}
	home, err := os.Open(draft)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := s.fillCluster(ctx, runner{binaries, setup, home, running}); err != nil {
		return err
	}
	if err := s.dir.serverAccount().take(draft); err != nil {
		return err
	}
	return publish(draft, s.dir.path(homeDir))
}

func (s *Server) fillCluster(ctx context.Context, r runner) error {
	cluster := r.path(clusterDir)
	args := []string{"--pgdata", cluster}
	fsync := "fsync=on"
	if s.options.Settings["fsync"] == "off" {
		args, fsync = append(args, "--no-sync"), "fsync=off"
	}
	if s.options.StandbyOf != "" {
		primary, password, err := splitPassword(s.options.StandbyOf)
		if err != nil {
			return err
		}
		cmd := r.command(ctx, "pg_basebackup", append(args, "--dbname", primary, "--write-recovery-conf", "--checkpoint=fast")...)
		cmd.Env = append(cmd.Env, "PGPASSWORD="+password)
		return run(cmd)
	}
	// Every commit waits while a new log segment is filled with zeros, which takes up to 60 ms at the usual 16 MB.
	args = append(args, "--username", role, "--auth=reject", "--encoding=UTF8", "--locale=C", "--data-checksums", "--wal-segsize=4")
	if err := run(r.command(ctx, "initdb", args...)); err != nil {
		return err
	}
	single := r.command(ctx, "postgres", "--single", "-D", cluster, "-c", fsync, "-c", "exit_on_error=on", "postgres")
	single.Stdin = strings.NewReader("CREATE DATABASE " + database + "\n")
	return run(single)
}

// launch starts the server, creating the cluster if need be. The channel is closed when the server has exited.
func (s *Server) launch(ctx context.Context, running *os.File) (<-chan struct{}, error) {
	version, err := s.dir.version()
	if err != nil {
		return nil, err
	}
	owner := s.dir.serverAccount()
	binaries, err := findBinaries(ctx, version, owner)
	if err != nil {
		return nil, err
	}
	if version == 0 {
		if err := s.createCluster(ctx, binaries, running); err != nil {
			return nil, err
		}
	}
	if err := s.dir.forgetCrash(); err != nil {
		return nil, err
	}
	if err := s.configure(); err != nil {
		return nil, err
	}
	// A copy of the directory may have come with other owners and modes.
	if err := owner.take(s.dir.path(homeDir)); err != nil {
		return nil, err
	}
	for _, dir := range []string{s.dir.path(homeDir), s.dir.path(homeDir, clusterDir)} {
		if err := os.Chmod(dir, 0o700); err != nil {
			return nil, err
		}
	}
	return supervision{Dir: s.dir, Binaries: binaries, Account: owner, Temporary: s.options.Temporary}.start(running)
}

// keepFreedMemory stops glibc from giving a commit's memory back to the kernel, only to fault it in for the next.
const keepFreedMemory = "GLIBC_TUNABLES=glibc.malloc.mmap_threshold=1048576:glibc.malloc.trim_threshold=8388608"
