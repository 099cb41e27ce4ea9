package main

import (
	"context"
	"os"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/tuning"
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
	defer tuning.CollectLessOften()()
	return app.Serve(ctx, c.ServeConfig, os.Stdout)
}
