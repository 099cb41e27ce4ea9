package testnode

import (
	"bufio"
	"context"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"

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
	stop := func() { cancel(); <-ended }
	s.T.Cleanup(stop)
	first, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(s.T, err, "the node did not start")
	go func() { _, _ = io.Copy(io.Discard, output) }()
	return &Node{Client: s.clientOf(first), Stop: stop}
}

// StartProcess runs a node as a process of its own, which can be killed and frozen.
func (s *Shop) StartProcess(flags ...string) *Node {
	s.T.Helper()
	process := exec.Command(Binary(s.T), append([]string{"serve"}, s.serveFlags(flags)...)...)
	client := s.clientOf(testenv.Serve(s.T, process, "http"))
	node := &Node{Client: client, process: process, Stop: sync.OnceFunc(func() { testenv.Stop(process) })}
	s.T.Cleanup(node.Stop)
	return node
}

// clientOf finds a node's address in the first line that it prints.
func (s *Shop) clientOf(line string) Client {
	return Client{T: s.T, URL: strings.TrimSpace(line[strings.Index(line, "http"):]), APIKey: s.APIKey}
}

// Kill ends a process with SIGKILL.
func (n *Node) Kill() {
	require.NoError(n.T, n.process.Process.Kill())
	n.Stop()
}

// Freeze stops a process with SIGSTOP until thaw is called.
func (n *Node) Freeze() (thaw func()) { return testenv.Freeze(n.T, n.process.Process) }
