package app

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/api"
	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/tuning"
)

// ServeConfig is a node's settings.
type ServeConfig struct {
	Listen     string        `default:"127.0.0.1:8080" help:"Address of the API and the console."`
	TLSCert    string        `name:"tls-cert" type:"path" and:"tls" placeholder:"FILE" help:"Serve HTTPS with this PEM certificate chain."`
	TLSKey     string        `name:"tls-key" type:"path" and:"tls" placeholder:"FILE" help:"The certificate's private key."`
	RedisURL   string        `placeholder:"URL" help:"Redis to keep answers and locks in, in front of the database."`
	DrainDelay time.Duration `default:"0s" help:"How long to keep serving after SIGTERM with /readyz failing, so that a load balancer can notice."`

	Config          `embed:""`
	ProcessorConfig `embed:""`
	EventsConfig    `embed:""`
	SagasConfig     `embed:""`
	BooksConfig     `embed:""`
	ConsoleConfig   `embed:""`
	TelemetryConfig `embed:""`
}

// Serve runs a node until ctx ends, and then drains it. It writes to out once it is ready.
func Serve(ctx context.Context, config ServeConfig, out io.Writer) error {
	if config.ProcessorTimeout <= 0 {
		return errors.New("--processor-timeout must be positive")
	}
	a := &App{node: &config}
	defer a.Close()
	err := a.openStore(ctx, config.Config, func(ctx context.Context, dir string) (*localdb.Server, error) {
		return localdb.Start(ctx, dir, localdb.Options{})
	})
	if err != nil {
		return err
	}
	// Only now, so that the built-in database, which every request waits for, does not inherit it.
	defer tuning.WaitForTurn()()
	listener, address, err := config.listen(ctx)
	if err != nil {
		return err
	}
	defer listener.Close()
	config.PublicURL = strings.TrimSuffix(cmp.Or(config.PublicURL, address), "/")
	public, err := url.Parse(config.PublicURL)
	if err != nil || public.Host == "" {
		return errors.New("--public-url must look like https://pay.example.com")
	}
	// A node behind a proxy also listens on loopback, but has a public URL.
	host, _, _ := net.SplitHostPort(config.Listen)
	a.developers = isLoopback(host) && isLoopback(public.Hostname())

	var draining atomic.Bool
	welcome := bytes.NewBufferString("Semel is listening on " + address + "\n")
	mux := http.NewServeMux()
	a.mountHealth(mux, &draining)
	if err := a.assemble(ctx, mux, listener.Addr(), welcome); err != nil {
		return err
	}

	// The background outlives ctx, because requests that are being drained still need it.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	for _, task := range append(a.tasks, a.Worker.Run, a.keepKeyInUse) {
		tasks.Go(func() { task(background) })
	}
	server, failed := newServer(closeWhen(&draining, mux)), make(chan error, 1)
	for _, wake := range a.onDrain {
		server.RegisterOnShutdown(wake)
	}
	go func() { failed <- server.Serve(listener) }()
	_, _ = welcome.WriteTo(out)

	var databaseGone <-chan struct{}
	if a.Local != nil {
		databaseGone = a.Local.Done()
	}
	select {
	case <-ctx.Done():
		draining.Store(true)
		time.Sleep(config.DrainDelay)
	case err = <-failed:
	case <-databaseGone:
		err = errors.New("the built-in PostgreSQL has stopped; see postgres.log in the data directory")
	}

	// Nothing is lost past this time: the outbox has whatever is unfinished.
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), config.ProcessorTimeout+5*time.Second)
	defer cancel()
	if server.Shutdown(drain) != nil {
		_ = server.Close()
	}
	stopBackground()
	a.Engine.Drain(drain)
	tasks.Wait()
	return err
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// closeWhen ends each connection with its next reply while the node drains. Closing the idle ones instead would lose
// any request that a load balancer has just put on one.
func closeWhen(draining *atomic.Bool, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if draining.Load() {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

func (c *ServeConfig) listen(ctx context.Context) (_ net.Listener, baseURL string, _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Listen)
	if err != nil {
		return nil, "", fmt.Errorf("%w; choose another address with --listen", err)
	}
	listener = tuning.Listener(listener)
	address := listener.Addr().String()
	if tcp, _ := listener.Addr().(*net.TCPAddr); tcp.IP.IsUnspecified() {
		address = "127.0.0.1:" + strconv.Itoa(tcp.Port)
	}
	if c.TLSCert == "" {
		return listener, "http://" + address, nil
	}
	certificate, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
	if err != nil {
		return nil, "", errors.Join(fmt.Errorf("loading the TLS certificate: %w", err), listener.Close())
	}
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}}), "https://" + address, nil
}

// assemble builds the rest of a node on its store.
func (a *App) assemble(ctx context.Context, mux *http.ServeMux, address net.Addr, welcome io.Writer) (err error) {
	var engineConfig engine.Config
	if a.node.SandboxURL == "" {
		engineConfig.SandboxPublicURL = a.node.PublicURL + "/sandbox"
		if a.node.SandboxURL, err = a.startSandbox(ctx, mux, address); err != nil {
			return err
		}
	}
	if err := a.connectRedis(); err != nil {
		return err
	}
	if err := a.wire(a.node.ProcessorConfig, engineConfig); err != nil {
		return err
	}
	if _, err := api.New(mux, a.Services); err != nil {
		return err
	}
	if err := a.startTelemetry(ctx); err != nil {
		return err
	}
	witness := a.node.SandboxURL
	if a.developers {
		witness = cmp.Or(engineConfig.SandboxPublicURL, witness)
	}
	if err := a.welcomeFirstMerchant(ctx, witness, welcome); err != nil {
		return err
	}
	return a.mountConsole(ctx, mux, welcome)
}

func (a *App) mountHealth(mux *http.ServeMux, draining *atomic.Bool) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case draining.Load():
			http.Error(w, "draining", http.StatusServiceUnavailable)
		case !a.Store.Reachable():
			http.Error(w, "the database is unreachable", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
}

// welcomeFirstMerchant gives a new built-in database a test merchant, and shows how to pay it.
func (a *App) welcomeFirstMerchant(ctx context.Context, sandboxURL string, welcome io.Writer) error {
	if a.Local == nil || len(a.Store.Directory().Merchants) > 0 {
		return nil
	}
	merchant, key, err := a.Store.CreateMerchant(ctx, store.System, "Test shop", false)
	if err != nil {
		return err
	}
	fmt.Fprintf(welcome, `
Test merchant %s has this API key, which is shown only now:

  %s

Paste this twice. The first charges the sandbox, and the second is a replay:

  curl -i %s/v1/payments -H 'Authorization: Bearer %[2]s' -H 'Idempotency-Key: %[4]s' -H 'Content-Type: application/json' -d '{"order_id":"order-1","amount":1999,"currency":"USD","payment_method":"pm_ok"}'

The sandbox lists what it really did at %[5]s/effects
`, merchant.ID, key.Secret, a.node.PublicURL, uuid.NewString(), sandboxURL)
	return nil
}

// keepKeyInUse stops a rotation from retiring the key that this node encrypts with.
func (a *App) keepKeyInUse(ctx context.Context) {
	for ticker := time.NewTicker(store.KeyHeartbeat); ; {
		_ = a.Store.UseKey(ctx) // A node that cannot reach the database writes nothing under the key either.
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func newServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
		// Uploads and exports extend their own deadlines. Writing outlasts the longest long poll.
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 90 * time.Second, WriteTimeout: 90 * time.Second,
		// Longer than load balancers' own, so that it is they who close a connection.
		IdleTimeout: 11 * time.Minute, MaxHeaderBytes: 32 << 10,
	}
}

// serveAside serves handler on a listener of its own until the App closes.
func (a *App) serveAside(ctx context.Context, address string, handler http.Handler) (net.Addr, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	server := newServer(handler)
	a.closers = append(a.closers, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }() // It ends only by Close.
	return listener.Addr(), nil
}
