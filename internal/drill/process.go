package drill

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/child"
)

// process is a program that the drill starts, harms and starts again. One goroutine at a time may do that.
type process struct {
	path string
	// env is the whole environment, so that no setting of the user's can lead to a real database.
	args, env []string
	// readyText is in the line of output that says that the program serves.
	readyText string
	log       *os.File

	// announced is the rest of that line, or nil while the program is down.
	announced atomic.Pointer[string]
	// deaths counts the times that it ended unasked.
	deaths  atomic.Int64
	running *os.Process
	ended   chan struct{}
}

// start waits until the program serves.
func (p *process) start(ctx context.Context) error {
	command := exec.Command(p.path, p.args...)
	command.Env, command.Stderr, command.SysProcAttr = append([]string{}, p.env...), p.log, child.DiesWithParent()
	output, err := command.StdoutPipe()
	if err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return err
	}
	ready, ended := make(chan struct{}), make(chan struct{})
	p.running, p.ended = command.Process, ended
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if _, rest, found := strings.Cut(lines.Text(), p.readyText); found {
				p.announced.Store(&rest)
				close(ready)
				break
			}
		}
		_, _ = io.Copy(io.Discard, output)
		_ = command.Wait() // Killed processes end with an error.
		if p.announced.Swap(nil) != nil {
			p.deaths.Add(1)
		}
	}()
	select {
	case <-ready:
		return nil
	case <-ended:
		return fmt.Errorf("%s did not start; see %s", p.path, p.log.Name())
	case <-ctx.Done():
		p.stop(syscall.SIGKILL)
		return ctx.Err()
	}
}

// restart keeps trying, because a node cannot start while the database is down.
func (p *process) restart(ctx context.Context) error {
	return insist(ctx, func() error { return p.start(ctx) })
}

func (p *process) stop(signal syscall.Signal) {
	if p.running == nil {
		return
	}
	p.announced.Store(nil)
	_ = p.running.Signal(signal) // It may have ended already.
	<-p.ended
}

func (p *process) freeze(ctx context.Context, length time.Duration) {
	_ = p.running.Signal(syscall.SIGSTOP) // If it has died, deaths says so.
	backoff.Sleep(ctx, length)
	_ = p.running.Signal(syscall.SIGCONT)
}
