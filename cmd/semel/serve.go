package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/semel/semel/internal/api"
	"github.com/semel/semel/internal/app"
)

func init() {
	register[serveCommand](groupRun, "serve", "Run the API, the workers and the console.")
	register[openAPICommand](groupSetUp, "openapi", "Print the API's OpenAPI document.")
}

type serveCommand struct {
	app.ServeConfig `embed:""`
	logFlags
}

// logFlags is embedded by the commands that keep running.
type logFlags struct {
	LogLevel  slog.Level `default:"info" help:"debug (a line for each request), info, warn or error."`
	LogFormat string     `default:"text" enum:"text,json" help:"text or json."`
}

func (f logFlags) startLogging() {
	options := &slog.HandlerOptions{Level: f.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if f.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	slog.SetDefault(slog.New(handler))
}

func (c *serveCommand) Run(ctx context.Context) error {
	c.startLogging()
	defer collectLessOften()()
	return app.Serve(ctx, c.ServeConfig, os.Stdout)
}

// collectLessOften spares a busy process with a small live heap dozens of collections a second. The ballast is
// never touched, so it takes no memory; it only raises the heap size at which a collection starts.
func collectLessOften() (undo func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	debug.SetGCPercent(40)
	ballast := make([]byte, 256<<20)
	return func() { runtime.KeepAlive(ballast) }
}

type openAPICommand struct{}

func (openAPICommand) Run() error {
	spec, err := api.Spec()
	if err == nil {
		_, err = fmt.Printf("%s\n", spec)
	}
	return err
}
