// Package testredis gives tests a Redis that they can stop, freeze and flush: a real redis-server where one is
// installed, which CI requires, and miniredis elsewhere.
package testredis

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
)

// Server is a Redis on a loopback port, which it keeps across restarts. It persists nothing.
type Server struct {
	t       testing.TB
	port    string
	command []string // Empty for miniredis.
	process *exec.Cmd
	fake    *miniredis.Miniredis
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	if _, err := exec.LookPath("redis-server"); err == nil || os.Getenv("CI") != "" {
		return StartReal(t)
	}
	return start(t, nil)
}

// StartReal runs redis-server with more arguments, or skips the test where it is missing.
func StartReal(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, append([]string{testenv.Need(t, "redis-server")}, args...))
}

func start(t testing.TB, command []string) *Server {
	s := &Server{t: t, port: testenv.FreePort(t), command: command}
	t.Cleanup(s.Stop)
	s.Restart()
	return s
}

// Port is the server's TCP port.
func (s *Server) Port() string { return s.port }

// Addr is the server's host and port.
func (s *Server) Addr() string { return "127.0.0.1:" + s.port }

// URL suits SEMEL_REDIS_URL.
func (s *Server) URL() string { return "redis://" + s.Addr() }

// Stop kills the server.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
	}
	if s.fake != nil {
		s.fake.Close()
	}
	s.process, s.fake = nil, nil
}

// Restart starts the server afresh, empty, and waits until it answers.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	if len(s.command) == 0 {
		s.fake = miniredis.NewMiniRedis()
		require.NoError(s.t, s.fake.StartAddr(s.Addr()))
		return
	}
	args := []string{"--bind", "127.0.0.1", "--port", s.port, "--save", "", "--dir", s.t.TempDir()}
	process := exec.Command(s.command[0], append(s.command[1:len(s.command):len(s.command)], args...)...)
	require.NoError(s.t, process.Start())
	s.process = process
	require.Eventually(s.t, func() bool {
		_, err := s.Try("PING")
		return err == nil
	}, time.Minute, 10*time.Millisecond, "redis-server did not start")
}

// Freeze makes the server hang, with its connections open, until thaw is called.
func (s *Server) Freeze() (thaw func()) {
	if s.fake != nil {
		s.fake.Lock()
		return s.fake.Unlock
	}
	return testenv.Freeze(s.t, s.process.Process)
}

// Flush deletes every key.
func (s *Server) Flush() { s.Do("FLUSHALL") }

// Keys lists the keys that match a pattern.
func (s *Server) Keys(pattern string) []string {
	s.t.Helper()
	reply := s.Do("KEYS", pattern)
	keys, err := reply.AsStrSlice()
	require.NoError(s.t, err)
	return keys
}

// Do runs a command that must succeed.
func (s *Server) Do(command ...string) *rueidis.RedisMessage {
	s.t.Helper()
	reply, err := s.Try(command...)
	require.NoError(s.t, err)
	return reply
}

// Try runs a command on a connection of its own.
func (s *Server) Try(command ...string) (*rueidis.RedisMessage, error) {
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{s.Addr()}, ForceSingleClient: true, DisableCache: true, DisableRetry: true,
	})
	if client != nil {
		defer client.Close()
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	reply, err := client.Do(ctx, client.B().Arbitrary(command...).Build()).ToMessage()
	return &reply, err
}
