package localdb

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
)

// The server's parent is a second copy of this program, the supervisor. It belongs to no user, so the command that
// started the server can end while others go on, and it is still there to stop the server after their SIGKILL.
const (
	supervisorName     = "semel: postgres supervisor"
	supervisorVariable = "LOCALDB_SUPERVISION"
)

// supervision is the supervisor's brief.
type supervision struct {
	Dir       dataDir
	Binaries  string
	Account   account
	Temporary bool
}

// init turns the copy into the supervisor, whichever program or test imports this package.
func init() {
	if len(os.Args) == 0 || os.Args[0] != supervisorName {
		return
	}
	var job supervision
	err := json.Unmarshal([]byte(os.Getenv(supervisorVariable)), &job)
	if err == nil {
		err = job.run(os.NewFile(3, runningLock))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, supervisorName+":", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func (job supervision) start(running *os.File) (<-chan struct{}, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	brief, err := json.Marshal(job)
	if err != nil {
		return nil, err
	}
	log, err := job.Dir.openLog()
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := &exec.Cmd{
		Path: program, Args: []string{supervisorName}, Dir: "/",
		// A build with the race detector would otherwise sleep for a second as it exits.
		Env:    append(environment(), supervisorVariable+"="+string(brief), "GORACE=atexit_sleep_ms=0"),
		Stdout: log, Stderr: log, ExtraFiles: []*os.File{running},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // Out of reach of the terminal's Ctrl-C.
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // The log has the reason.
		close(exited)
	}()
	return exited, nil
}

func (job supervision) run(running *os.File) error {
	// The parent-death signal follows the thread that forked, not its process.
	runtime.LockOSThread()
	// A signal meant for every semel process must leave the database up while they drain.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)

	home, err := os.Open(job.Dir.path(homeDir))
	if err != nil {
		return err
	}
	users, err := os.Open(job.Dir.path(usersLock))
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(users)
	defer runtime.KeepAlive(running)
	r := runner{job.Binaries, job.Account, home, running}
	server := r.command(context.Background(), "postgres", "-D", r.path(clusterDir))
	server.Stdout, server.Stderr = os.Stderr, os.Stderr
	stopWithParent(server.SysProcAttr)
	if err := server.Start(); err != nil {
		return err
	}
	exited, unused := make(chan error, 1), make(chan struct{})
	go func() { exited <- server.Wait() }()
	go func() {
		for syscall.Flock(int(users.Fd()), syscall.LOCK_EX) == syscall.EINTR { //nolint:errorlint // A bare errno.
		}
		close(unused)
	}()
	for housekeeping := time.Tick(time.Minute); ; {
		select {
		case err := <-exited:
			return err
		case <-housekeeping:
			_ = job.Dir.rotateLog() // The next tick tries again.
		case <-unused:
			return job.shutDown(server.Process, exited)
		}
	}
}

func (job supervision) shutDown(server *os.Process, exited <-chan error) error {
	if job.Temporary {
		_ = server.Signal(syscall.SIGQUIT) // No last checkpoint.
		<-exited
		return os.RemoveAll(string(job.Dir))
	}
	_ = server.Signal(syscall.SIGINT)
	select {
	case err := <-exited:
		return err
	case <-time.After(time.Minute):
		// A clean shutdown waits for every replication client. Without it, the next start replays the log.
		_ = server.Signal(syscall.SIGQUIT)
		return <-exited
	}
}
