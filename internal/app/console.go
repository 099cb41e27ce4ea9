package app

import (
	"context"
	"io"
	"net/http"
)

// ConsoleConfig holds the flags of serve that concern the console.
type ConsoleConfig struct{}

// mountConsole adds the console to a node's routes, and writes what a new operator must know to welcome.
func (a *App) mountConsole(ctx context.Context, mux *http.ServeMux, welcome io.Writer) error {
	return nil
}
