package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	_ "net/http/pprof" // For --cpu-profile.
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gofiber/fiber/v3"
	fiberidempotency "github.com/gofiber/fiber/v3/middleware/idempotency"
	fiberredis "github.com/gofiber/storage/redis/v3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/pgstore"
	"github.com/semel/semel/idempotency/rediscache"
	"github.com/semel/semel/keyring"
)

// The routes of the API under test.
const (
	smallReplyPath = "/orders"
	largeReplyPath = "/exports"
	runsPath       = "/runs"
)

// serveCommand is the API under test, in a process of its own.
type serveCommand struct {
	Kind        string `arg:"" enum:"bare,fiber,leased"`
	Listen      string `required:""`
	DatabaseURL string `env:"SEMEL_DATABASE_URL"`
	RedisURL    string `env:"SEMEL_REDIS_URL"`
	FiberPool   int    `default:"256"`
}

// api does the same next to nothing behind every middleware, and counts its runs.
type api struct{ runs atomic.Int64 }

var padding = strings.Repeat("x", largeBytes)

func (a *api) reply(path string) []byte {
	size := 300
	if path == largeReplyPath {
		size = largeBytes
	}
	return fmt.Appendf(make([]byte, 0, size+32), `{"run":%d,"note":"%s"}`, a.runs.Add(1), padding[:size])
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_, _ = w.Write(a.reply(r.URL.Path))
}

func (c *serveCommand) Run(ctx context.Context) (err error) {
	a := new(api)
	var handler http.Handler = a
	switch c.Kind {
	case "fiber":
		return c.serveFiber(a)
	case "leased":
		if handler, err = c.leased(ctx, a); err != nil {
			return err
		}
	}
	http.Handle("POST "+smallReplyPath, handler)
	http.Handle("POST "+largeReplyPath, handler)
	http.HandleFunc("GET "+runsPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, a.runs.Load()) })
	return (&http.Server{Addr: c.Listen, ReadHeaderTimeout: time.Minute}).ListenAndServe()
}

func (c *serveCommand) leased(ctx context.Context, next http.Handler) (http.Handler, error) {
	pool, err := pgxpool.New(ctx, c.DatabaseURL)
	if err != nil {
		return nil, err
	}
	if err := pgstore.Migrate(ctx, pool); err != nil {
		return nil, err
	}
	ring, err := keyring.Parse(keyring.Generate())
	if err != nil {
		return nil, err
	}
	config := idempotency.Config{Store: pgstore.New(pool, ring), Scope: idempotency.ScopeByHeader("Authorization")}
	if c.RedisURL != "" {
		if config.Cache, err = rediscache.New(c.RedisURL, ring); err != nil {
			return nil, err
		}
	}
	once, err := idempotency.New(config)
	if err != nil {
		return nil, err
	}
	return once.Leased(next), nil
}

// serveFiber leaves Fiber its default lock, which is in memory and so costs no round trip, but holds in one process only.
func (c *serveCommand) serveFiber(a *api) error {
	app := fiber.New()
	app.Get(runsPath, func(ctx fiber.Ctx) error { return ctx.SendString(strconv.FormatInt(a.runs.Load(), 10)) })
	app.Use(fiberidempotency.New(fiberidempotency.Config{
		Storage:   fiberredis.New(fiberredis.Config{URL: c.RedisURL, PoolSize: c.FiberPool}),
		KeyHeader: idempotency.HeaderKey, Lifetime: 24 * time.Hour,
		KeyScope: func(ctx fiber.Ctx) string { return ctx.Get("Authorization") },
	}))
	for _, path := range []string{smallReplyPath, largeReplyPath} {
		app.Post(path, func(ctx fiber.Ctx) error {
			ctx.Set("Content-Type", "application/json")
			return ctx.Status(http.StatusCreated).Send(a.reply(path))
		})
	}
	return app.Listen(c.Listen, fiber.ListenConfig{DisableStartupMessage: true})
}
