package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/semel/semel/internal/child"
)

const (
	startTimeout = time.Minute
	pollInterval = 10 * time.Millisecond
	logTailBytes = 2000
)

// Process is a server that a stage started.
type Process struct {
	// Addr is where it listens.
	Addr string

	name   string
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// command runs a program that dies with the benchmark and sees none of the caller's own Semel settings.
func command(ctx context.Context, env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "SEMEL_") })
	cmd.Env = append(inherited, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Launch starts a server and waits until it accepts connections. {addr} and {port} in args and env stand for a
// free loopback address. The process is measured under the given name, and ends with the stage.
func (s *Stage) Launch(ctx context.Context, name string, env []string, program string, args ...string) (*Process, error) {
	addr, err := child.FreeAddr()
	if err != nil {
		return nil, err
	}
	_, port, _ := strings.Cut(addr, ":")
	p := &Process{Addr: addr, name: name, exited: make(chan struct{})}
	p.cmd = command(ctx, env, program, args...)
	for _, words := range [][]string{p.cmd.Args, p.cmd.Env} {
		for i := range words {
			words[i] = strings.NewReplacer("{addr}", addr, "{port}", port).Replace(words[i])
		}
	}
	p.log = filepath.Join(s.Dir, port+".log")
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = s.Dir, log, log
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // The log has the reason.
		close(p.exited)
	}()
	s.processes = append(s.processes, p)
	return p, p.await(ctx, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}

// URL is the process's HTTP address.
func (p *Process) URL() string { return "http://" + p.Addr }

// LogTail is the end of what the process has printed.
func (p *Process) LogTail() string {
	text, _ := os.ReadFile(p.log)
	return string(text[max(0, len(text)-logTailBytes):])
}

func (p *Process) await(ctx context.Context, ready func() bool) error {
	err := poll(ctx, func() (bool, error) {
		select {
		case <-p.exited:
			return false, errors.New("it exited")
		default:
			return ready(), nil
		}
	})
	if err != nil {
		return fmt.Errorf("start %s: %w; its log ends:\n%s", p.name, err, p.LogTail())
	}
	return nil
}

// Kill ends the process at once.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.exited
}

func poll(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}
