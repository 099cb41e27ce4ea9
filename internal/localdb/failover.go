package localdb

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"syscall"

	"github.com/semel/semel/internal/child"
)

const loopback = "127.0.0.1"

func (s *Server) chooseTCP() (err error) {
	if s.port, err = child.FreePort(); err != nil {
		return err
	}
	s.password = rand.Text()
	if s.options.StandbyOf != "" {
		_, s.password, err = splitPassword(s.options.StandbyOf)
	}
	return err
}

// splitPassword takes the password out of a URL, since every user can read a program's arguments.
func splitPassword(databaseURL string) (rest, password string, err error) {
	parsed, err := url.Parse(databaseURL)
	if err != nil {
		return "", "", errors.New("the primary's URL is not valid")
	}
	password, _ = parsed.User.Password()
	parsed.User = url.User(parsed.User.Username())
	return parsed.String(), password, nil
}

// Crash kills the server's processes with SIGKILL and waits until all are gone. Restart recovers from it.
func (s *Server) Crash(ctx context.Context) error {
	postmaster := s.dir.postmaster().pid
	if postmaster <= 0 {
		return errors.New("postmaster.pid names no process")
	}
	// Stopped first, so that it starts nothing more. A child that was missed could wait for ever for a lock that a
	// killed one held.
	if err := syscall.Kill(postmaster, syscall.SIGSTOP); err != nil {
		return err
	}
	backends, err := childrenOf(postmaster)
	for _, pid := range backends {
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have left by itself.
	}
	if err := errors.Join(err, syscall.Kill(postmaster, syscall.SIGKILL)); err != nil {
		return err
	}
	return poll(ctx, func() (bool, error) { return !s.dir.running(), nil })
}

// Promote turns a standby into a primary, with whatever it has received.
func (s *Server) Promote(ctx context.Context) error {
	results, err := s.query(ctx, "SELECT pg_promote()")
	if err == nil && string(results[0].Rows[0][0]) != "t" {
		return errors.New("the standby was not promoted within a minute")
	}
	return err
}
