package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/semel/semel/internal/console"
	"github.com/semel/semel/internal/insight"
	"github.com/semel/semel/internal/operators"
)

// ConsoleConfig holds the flags of serve that concern the console.
type ConsoleConfig struct {
	Console bool `default:"true" negatable:"" help:"Serve the operators' console under /console/."`
}

// mountConsole adds the console to a node's routes, and writes what a new operator must know to welcome.
func (a *App) mountConsole(ctx context.Context, mux *http.ServeMux, welcome io.Writer) error {
	sums, staff := insight.New(a.Services), operators.New(a.Store)
	a.Worker.Every("tally", insight.TallyEvery, insight.TallyWithin, func(ctx context.Context) error {
		return errors.Join(sums.Tally(ctx), staff.Expire(ctx))
	})
	if !a.node.Console {
		return nil
	}
	if err := console.Mount(mux, a.Services, a.node.PublicURL); err != nil {
		return err
	}
	link, added, err := staff.AddFirst(ctx)
	if added {
		fmt.Fprintf(welcome, "\nSign in to the console with this link. It works once, within an hour; 'semel operator link %s' makes another:\n\n  %s\n",
			operators.FirstName, console.LinkURL(a.node.PublicURL, link))
	}
	return err
}
