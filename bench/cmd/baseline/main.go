// Command baseline takes payments in one of the usual ways, for comparison with Semel. Each way claims the key,
// writes a payment, calls the sandbox through Semel's own adapter, and stores a ledger entry, an event and the
// response. None encrypts, audits, keeps metrics or canonicalises the body, all of which Semel pays for.
package main

import (
	"cmp"
	"context"
	_ "embed"
	"net"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/catalog"
	"github.com/semel/semel/internal/tuning"
)

//go:embed schema.sql
var schema string

// The defaults are the best found on 2 cores; `go run . --systems "river --pool=8"` tries others.
type settings struct {
	System      string `arg:"" enum:"textbook,river,dbos"`
	Listen      string `required:""`
	DatabaseURL string `required:""`
	SandboxURL  string `required:""`
	RedisURL    string

	Pool          int32         `help:"PostgreSQL connections (default: the best found for the system)."`
	GCPercent     int           `name:"gc-percent" default:"800"`
	PlainSockets  bool          `help:"Do without Semel's socket layer and scheduling policy, as an ordinary Go server would."`
	Workers       int           `default:"256" help:"River jobs that run at once."`
	FetchCooldown time.Duration `default:"10ms" help:"River's least time between fetches."`
	PollOnly      bool          `default:"true" help:"River polls instead of listening."`
}

// takePayment returns the stored response to a request, making the payment if the key is new.
type takePayment func(context.Context, order) (answer, error)

var systems = map[string]func(context.Context, settings, *shop) (takePayment, error){
	"textbook": startTextbook,
	"river":    startRiver,
	"dbos":     startDBOS,
}

var bestPools = map[string]int32{"textbook": 32, "river": 16, "dbos": 16}

func main() {
	var s settings
	kong.Parse(&s).FatalIfErrorf(s.serve(context.Background()))
}

func (s settings) serve(ctx context.Context) error {
	debug.SetGCPercent(s.GCPercent)
	config, err := pgxpool.ParseConfig(s.DatabaseURL)
	if err != nil {
		return err
	}
	if !s.PlainSockets {
		config.ConnConfig.DialFunc = tuning.Dialer(config.ConnConfig.DialFunc)
	}
	config.MaxConns = cmp.Or(s.Pool, bestPools[s.System])
	config.MinConns = config.MaxConns
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, schema); err != nil {
		return err
	}
	sandbox, err := catalog.New("sandbox", processor.Config{BaseURL: s.SandboxURL, Secret: "baseline", Timeout: 30 * time.Second})
	if err != nil {
		return err
	}
	take, err := systems[s.System](ctx, s, &shop{pool: pool, sandbox: sandbox})
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("POST /v1/payments", take)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.Listen)
	if err != nil {
		return err
	}
	if !s.PlainSockets {
		defer tuning.WaitForTurn()()
		listener = tuning.Listener(listener)
	}
	server := http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	return server.Serve(listener)
}
