package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/tuning"
)

func init() {
	register[sandboxCommand](groupRun, "sandbox", "Run the sandbox processor as its own process.")
}

type sandboxCommand struct {
	Listen       string        `default:"127.0.0.1:8090" help:"Address to serve on. Port 0 picks a free one and starts empty."`
	DataDir      string        `type:"path" help:"Where state is kept, apart for each address (default: the user's cache directory)."`
	Fresh        bool          `env:"SEMEL_SANDBOX_FRESH" help:"Erase this address's state first."`
	Memory       bool          `env:"SEMEL_SANDBOX_MEMORY" help:"Start empty and keep nothing on disk."`
	KeyRetention time.Duration `env:"SEMEL_SANDBOX_KEY_RETENTION" default:"24h" help:"How long idempotency keys are remembered."`
	DebitDelay   time.Duration `env:"SEMEL_SANDBOX_DEBIT_DELAY" default:"10s" help:"How long a bank debit stays pending."`
	Latency      time.Duration `env:"SEMEL_SANDBOX_LATENCY" help:"Delay every call by so long."`
}

func (c *sandboxCommand) Run(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	dir, err := c.stateDir(listener.Addr())
	if err != nil {
		return err
	}
	box, err := sandbox.Open(sandbox.Options{Dir: dir, KeyRetention: c.KeyRetention, DebitDelay: c.DebitDelay, Control: true})
	if err != nil {
		return err
	}
	defer box.Close()
	if err := box.SetFaults(sandbox.Faults{LatencyMs: int(c.Latency.Milliseconds())}); err != nil {
		return err
	}
	fmt.Printf("Sandbox listening on http://%s\n", listener.Addr())
	if dir != "" {
		fmt.Printf("State is kept in %s\n", dir)
	}
	defer tuning.CollectLessOften()()
	defer tuning.WaitForTurn()()
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1) // Its work is under one lock, so more threads would only wake each other.
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	return box.Serve(tuning.Listener(listener))
}

func (c *sandboxCommand) stateDir(address net.Addr) (string, error) {
	if c.Memory {
		return "", nil
	}
	root := c.DataDir
	if root == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("%w; give --data-dir or --memory", err)
		}
		root = filepath.Join(cache, "semel")
	}
	dir := sandbox.DirFor(root, address)
	if c.Fresh || strings.HasSuffix(c.Listen, ":0") {
		return dir, sandbox.Erase(dir)
	}
	return dir, nil
}
