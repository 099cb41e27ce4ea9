// Package localdb runs the built-in PostgreSQL in a data directory:
//
//	encryption.keys   the key ring
//	postgres.log      the server's log
//	postgres/         the socket; only its owner can enter, and that is what authenticates a client
//	postgres/data/    the cluster
//	*.lock            who serves, who uses the server, and whether it runs
//
// The server runs for as long as any process uses it: the first starts it, and it stops when the last one leaves or
// dies. File locks keep the count, because the kernel releases them even after SIGKILL.
package localdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/writeback"
)

// ErrInUse means that another process already serves from the data directory.
var ErrInUse = errors.New("another semel serve is using the data directory")

const (
	role         = "semel"
	database     = "semel"
	pollInterval = 20 * time.Millisecond
)

// Options apply when the call starts the server, and not when it joins one that is running.
type Options struct {
	// Settings are added to postgresql.conf.
	Settings map[string]string
	// TCP also listens on a free loopback port, behind a random password. See Server.TCPURL.
	TCP bool
	// StandbyOf is the TCPURL of a primary. A new cluster is then its streaming standby.
	StandbyOf string
	// Temporary erases the data directory once its last user has left or died.
	Temporary bool
}

// Server is one process's hold on the built-in PostgreSQL.
type Server struct {
	dir       dataDir
	options   Options
	socketDir string
	port      string
	password  string
	serving   *os.File // nil unless from Start
	using     *os.File
	done      chan struct{}
	stopping  chan struct{}
	stop      func() error
}

// DefaultDir is the current user's data directory.
func DefaultDir() string {
	if base := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "semel")
	}
	home, err := os.UserHomeDir()
	switch {
	case err != nil:
		return "/var/lib/semel"
	case runtime.GOOS == "darwin":
		return filepath.Join(home, "Library", "Application Support", "semel")
	default:
		return filepath.Join(home, ".local", "share", "semel")
	}
}

// Start is Attach for the one process that serves from dir. A second gets ErrInUse.
func Start(ctx context.Context, dir string, options Options) (*Server, error) {
	data, err := openDataDir(dir)
	if err != nil {
		return nil, err
	}
	serving, err := tryLock(data.path(serveLock), syscall.LOCK_EX)
	if errors.Is(err, errLocked) {
		return nil, fmt.Errorf("%w %s; stop it, or choose another with --data-dir", ErrInUse, data)
	}
	if err != nil {
		return nil, err
	}
	return use(ctx, &Server{dir: data, options: options, serving: serving})
}

// Attach uses the server in dir, creating and starting it if need be.
func Attach(ctx context.Context, dir string) (*Server, error) {
	data, err := openDataDir(dir)
	if err != nil {
		return nil, err
	}
	return use(ctx, &Server{dir: data})
}

// AttachExisting is Attach for a command that has no use for a new, empty database.
func AttachExisting(ctx context.Context, dir string) (*Server, error) {
	if err := CheckExists(dir); err != nil {
		return nil, err
	}
	return Attach(ctx, dir)
}

// CheckExists fails unless dir has a database, so that a mistyped directory cannot pass for an empty installation.
func CheckExists(dir string) error {
	if dir = cmp.Or(dir, DefaultDir()); !exists(filepath.Join(dir, homeDir)) {
		return fmt.Errorf("there is no database in %s; check --data-dir, and which user you are", dir)
	}
	return nil
}

func use(ctx context.Context, s *Server) (*Server, error) {
	s.stopping = make(chan struct{})
	s.stop = sync.OnceValue(s.leave)
	if err := s.join(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("built-in database in %s: %w", s.dir, err), s.Stop())
	}
	return s, nil
}

func (s *Server) join(ctx context.Context) (err error) {
	// This waits out a shutdown in progress, and then keeps another from beginning.
	if s.using, err = waitLock(ctx, s.dir.path(usersLock), syscall.LOCK_SH); err != nil {
		return err
	}
	if s.socketDir, err = shortPath(s.dir.path(homeDir)); err != nil {
		return err
	}
	if s.options.TCP {
		if err := s.chooseTCP(); err != nil {
			return err
		}
	}
	if err := s.Restart(ctx); err != nil {
		return err
	}
	if s.serving != nil && s.options.Settings["fsync"] != "off" {
		// PostgreSQL paces its other writes itself, but not those that lengthen a table.
		go writeback.Trickle(s.dir.path(homeDir, clusterDir, "base"), s.stopping)
	}
	if s.options.TCP && s.options.StandbyOf == "" {
		return s.exec(ctx, "ALTER ROLE "+role+" PASSWORD '"+s.password+"'")
	}
	return nil
}

// Restart starts the server if it is not running, at the same URLs, and waits until it accepts connections.
// Call Done again afterwards.
func (s *Server) Restart(ctx context.Context) error {
	var exited <-chan struct{}
	err := poll(ctx, func() (bool, error) {
		select {
		case <-exited:
			return false, fmt.Errorf("PostgreSQL did not start; %s ends:\n%s", s.dir.path(logFile), s.dir.logTail())
		default:
		}
		if exited == nil {
			running, err := tryLock(s.dir.path(runningLock), syscall.LOCK_EX)
			if errors.Is(err, errLocked) {
				return s.ready(ctx)
			}
			if err != nil {
				return false, err
			}
			defer running.Close() // Not unlocked: the server has inherited it.
			exited, err = s.launch(ctx, running)
			return false, err
		}
		return s.ready(ctx)
	})
	if err == nil {
		s.done = make(chan struct{})
		go s.watch(s.done)
	}
	return err
}

func (s *Server) ready(ctx context.Context) (bool, error) {
	state := s.dir.postmaster()
	if !state.ready {
		return false, nil
	}
	s.port = state.port
	err := s.exec(ctx, "")
	var refusal *pgconn.PgError
	if errors.As(err, &refusal) && refusal.Code[:2] != "57" { // Class 57 is starting up or shutting down.
		return false, err
	}
	return err == nil, nil
}

func (s *Server) watch(done chan<- struct{}) {
	for s.dir.running() {
		select {
		case <-s.stopping:
			return
		case <-time.After(5 * pollInterval):
		}
	}
	select {
	case <-s.stopping:
	default:
		close(done)
	}
}

// URL reaches the database over its socket, for pgx and psql alike.
func (s *Server) URL() string {
	return "postgres:///" + database + "?host=" + s.socketDir + "&port=" + s.port + "&user=" + role
}

// TCPURL reaches the database over loopback, under Options.TCP. It holds the password.
func (s *Server) TCPURL() string {
	address := url.URL{
		Scheme: "postgres", User: url.UserPassword(role, s.password), Host: loopback + ":" + s.port,
		Path: database, RawQuery: "sslmode=disable",
	}
	return address.String()
}

// Done is closed if PostgreSQL exits before Stop is called.
func (s *Server) Done() <-chan struct{} { return s.done }

// Stop gives up this hold. If it was the last, Stop returns once PostgreSQL has shut down.
func (s *Server) Stop() error { return s.stop() }

func (s *Server) leave() error {
	close(s.stopping)
	defer unlock(s.serving)
	if s.socketDir != "" && s.socketDir != s.dir.path(homeDir) {
		defer os.RemoveAll(filepath.Dir(s.socketDir))
	}
	if s.using == nil {
		return nil
	}
	unlock(s.using)
	// The last checkpoint may have all of shared_buffers to write.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	if err := poll(ctx, func() (bool, error) { return !s.dir.running() || s.dir.used(), nil }); err != nil {
		return fmt.Errorf("PostgreSQL is still shutting down; see %s", s.dir.path(logFile))
	}
	if s.options.Temporary && !s.dir.used() {
		return os.RemoveAll(string(s.dir))
	}
	return nil
}

func (s *Server) query(ctx context.Context, sql string) ([]*pgconn.Result, error) {
	conn, err := pgconn.Connect(ctx, s.URL())
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, sql).ReadAll()
}

func (s *Server) exec(ctx context.Context, sql string) error {
	_, err := s.query(ctx, sql)
	return err
}

// plainPath leaves room for the socket's name within the 104 bytes of its address, and needs no escaping in a URL.
var plainPath = regexp.MustCompile(`^[\w/.-]{1,85}$`)

// shortPath is dir if a socket in it can be addressed, or else a link to it in a new private directory.
func shortPath(dir string) (string, error) {
	if plainPath.MatchString(dir) {
		return dir, nil
	}
	parent, err := os.MkdirTemp("/tmp", "semel-") // TMPDIR may itself be too long.
	if err != nil {
		return "", err
	}
	link := filepath.Join(parent, "socket")
	return link, os.Symlink(dir, link)
}

func poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}
