package drill

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/dbproxy"
	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/keyring"
)

const (
	nodeCount = 3
	// processorTimeout makes a lease last 4 s and a watch window 10 s.
	processorTimeout = time.Second
)

// stage is a throw-away installation. All of it listens on loopback or on sockets in its own directories.
type stage struct {
	// App reaches the database directly, as a command does.
	*app.App
	// dir holds the logs.
	dir      string
	database *localdb.Server
	// redis is nil if it is not installed.
	redis *process
	nodes []*node
	shops []*shop
	// services are the shops' own servers.
	services *services
	http     *http.Client
	// processorCalls counts the calls to a sandbox, and its webhooks, that are under way.
	processorCalls atomic.Int64
	closers        []func()
}

// node is `semel serve`, behind a proxy of its own to the database.
type node struct {
	process
	link *dbproxy.Proxy
	// stalls counts the faults that hold it up just now.
	stalls atomic.Int32
}

// stall marks the node as held up until heal is called.
func (n *node) stall() (heal func()) {
	n.stalls.Add(1)
	return func() { n.stalls.Add(-1) }
}

func (s *stage) close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

func (s *stage) open(ctx context.Context, config Config) (err error) {
	transport := &http.Transport{MaxIdleConnsPerHost: 4 * config.Clients, IdleConnTimeout: 5 * time.Second}
	s.http, s.services = &http.Client{Transport: transport}, newServices()
	s.closers = append(s.closers, transport.CloseIdleConnections)

	dataDir, err := os.MkdirTemp("", "semel-drill-db-")
	if err != nil {
		return err
	}
	if s.database, err = localdb.Start(ctx, dataDir, localdb.Options{Temporary: true}); err != nil {
		return errors.Join(err, os.RemoveAll(dataDir))
	}
	s.closers = append(s.closers, func() { _ = s.database.Stop() })
	shared, sandboxURL, err := s.startSandbox()
	if err != nil {
		return err
	}
	keys := keyring.Generate()
	s.App, err = app.Open(ctx, app.Config{DataDir: s.dir, DatabaseURL: s.database.URL(), EncryptionKeys: keys}, app.ProcessorConfig{SandboxURL: sandboxURL})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, s.Close)
	if s.services.url, err = s.serve(s.services.handler()); err != nil {
		return err
	}
	forwarding, stop := context.WithCancel(ctx)
	s.closers = append(s.closers, stop)
	publicURL, err := s.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.forward(forwarding, w, r) }))
	if err != nil {
		return err
	}
	if err := s.openShops(ctx, config.Processors, shared, publicURL); err != nil {
		return err
	}
	env := []string{"SEMEL_DATA_DIR=" + s.dir, "SEMEL_ENCRYPTION_KEYS=" + keys, "SEMEL_SANDBOX_URL=" + sandboxURL, "SEMEL_PUBLIC_URL=" + publicURL}
	if err := s.startRedis(ctx); err != nil {
		return err
	}
	if s.redis != nil {
		env = append(env, "SEMEL_REDIS_URL=unix://"+s.redisSocket())
	}
	for n := range nodeCount {
		if err := s.startNode(ctx, "node-"+strconv.Itoa(n+1), env); err != nil {
			return err
		}
	}
	return s.subscribe(ctx)
}

func (s *stage) serve(handler http.Handler) (url string, _ error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler}
	s.closers = append(s.closers, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }() // It ends only by Close.
	return "http://" + listener.Addr().String(), nil
}

func (s *stage) launch(ctx context.Context, name string, p *process) (err error) {
	if p.log, err = os.Create(filepath.Join(s.dir, name+".log")); err != nil {
		return err
	}
	s.closers = append(s.closers, func() {
		p.stop(syscall.SIGKILL)
		_ = p.log.Close()
	})
	return p.start(ctx)
}

func (s *stage) redisSocket() string { return filepath.Join(s.dir, "redis.sock") }

func (s *stage) startRedis(ctx context.Context) error {
	path, err := exec.LookPath("redis-server")
	if err != nil {
		return nil
	}
	// The line goes on "ready to accept connections", with a capital in some versions.
	s.redis = &process{path: path, readyText: "to accept connections", args: []string{"--port", "0", "--unixsocket", s.redisSocket(), "--save", "", "--dir", s.dir}}
	return s.launch(ctx, "redis", s.redis)
}

func (s *stage) startNode(ctx context.Context, name string, env []string) (err error) {
	n := &node{}
	if n.path, err = os.Executable(); err != nil {
		return err
	}
	if n.link, err = dbproxy.Start(s.database.URL()); err != nil {
		return err
	}
	s.closers = append(s.closers, n.link.Close)
	// Reconciliation would repair what the drill is there to find, so it runs only after the verdict.
	n.args = []string{"serve", "--listen=127.0.0.1:0", "--processor-timeout=" + processorTimeout.String(), "--check-every=0", "--no-pull-settlements"}
	n.env, n.readyText = append(slices.Clip(env), "SEMEL_DATABASE_URL="+n.link.URL), "listening on "
	s.nodes = append(s.nodes, n)
	return s.launch(ctx, name, &n.process)
}

var errNoNode = errors.New("no node is running")

// anyNode returns the address of a node that runs. A stalled one gets only a trickle, or all clients would soon be
// waiting for it, and the other faults would strike nothing.
func (s *stage) anyNode() (url string, err error) {
	err = errNoNode
	for _, n := range rand.Perm(len(s.nodes)) {
		if announced := s.nodes[n].announced.Load(); announced != nil {
			if url, err = *announced, nil; s.nodes[n].stalls.Load() == 0 || rand.IntN(100) == 0 {
				break
			}
		}
	}
	return url, err
}

// forward passes a processor's webhook to a node. Real processors retry for days, and the sandbox for half a minute,
// so this insists in its place.
func (s *stage) forward(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	// Only a processor without look-ups may be relied on to deliver.
	if i := slices.IndexFunc(s.shops, func(shop *shop) bool { return shop.webhookPath == r.URL.Path }); i < 0 || !s.shops[i].noLookUp && rand.IntN(2) == 0 {
		return
	}
	s.processorCalls.Add(1)
	defer s.processorCalls.Add(-1)
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = insist(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, clientTimeout)
			defer cancel()
			got, err := s.call(ctx, http.MethodPost, r.URL.Path, r.Header, bytes.NewReader(body))
			if err == nil && got.status != http.StatusOK {
				err = errors.New(http.StatusText(got.status))
			}
			return err
		})
	}
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
	}
}
