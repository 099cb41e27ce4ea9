package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/semel/semel/internal/app"
)

func init() {
	register[serveCommand](groupRun, "serve", "Run the API, the workers and the console.")
}

type serveCommand struct {
	app.ServeConfig `embed:""`
	logFlags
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
