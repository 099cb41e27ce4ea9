package testnode

import (
	"bufio"
	"context"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/testenv"
)

// Node is a running `semel serve`, and a client of it under the shop's API key.
type Node struct {
	Client
	// Stop drains the node, as SIGTERM does. It also runs when the test ends.
	Stop func()

	process *exec.Cmd
}

func (s *Shop) serveFlags(flags []string) []string {
	// Of two values for a flag, the later counts.
	return slices.Concat([]string{
		"--listen=127.0.0.1:0", "--data-dir=" + s.Config.DataDir, "--database-url=" + s.Config.DatabaseURL,
		"--encryption-keys=" + s.Config.EncryptionKeys, "--sandbox-url=" + s.SandboxURL,
	}, flags)
}

// Start runs a node in this process, with the flags of `semel serve`.
func (s *Shop) Start(flags ...string) *Node {
	s.T.Helper()
	var config app.ServeConfig
	_, err := kong.Must(&config).Parse(s.serveFlags(flags))
	require.NoError(s.T, err)
	ctx, cancel := context.WithCancel(context.Background())
	output, input := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		input.CloseWithError(app.Serve(ctx, config, input))
	}()
	return s.ready(&Node{Stop: func() { cancel(); <-ended }}, output)
}

// StartProcess runs a node as a process of its own, which can be killed and frozen.
func (s *Shop) StartProcess(flags ...string) *Node {
	s.T.Helper()
	process := exec.Command(Binary(s.T), append([]string{"serve"}, s.serveFlags(flags)...)...)
	process.Stderr = s.T.Output()
	output, err := process.StdoutPipe()
	require.NoError(s.T, err)
	require.NoError(s.T, process.Start())
	return s.ready(&Node{process: process, Stop: sync.OnceFunc(func() {
		_ = process.Process.Signal(syscall.SIGCONT)
		_ = process.Process.Signal(syscall.SIGTERM)
		_ = process.Wait() // Killed processes end with an error.
	})}, output)
}

func (s *Shop) ready(node *Node, output io.Reader) *Node {
	s.T.Helper()
	s.T.Cleanup(node.Stop)
	lines := bufio.NewReader(output)
	first, err := lines.ReadString('\n')
	require.NoError(s.T, err, "the node did not start")
	go func() { _, _ = io.Copy(io.Discard, lines) }()
	node.Client = Client{T: s.T, URL: strings.TrimSpace(first[strings.Index(first, "http"):]), APIKey: s.APIKey}
	return node
}

// Kill ends a process with SIGKILL.
func (n *Node) Kill() {
	require.NoError(n.T, n.process.Process.Kill())
	n.Stop()
}

// Freeze stops a process with SIGSTOP until thaw is called.
func (n *Node) Freeze() (thaw func()) { return testenv.Freeze(n.T, n.process.Process) }
