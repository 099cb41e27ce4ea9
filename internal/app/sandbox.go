package app

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/semel/semel/internal/sandbox"
)

// sandboxURLFile tells commands where the node on the same data directory runs its sandbox.
const sandboxURLFile = "sandbox.url"

// noSandbox is where a command looks when no node runs. Nothing can listen there.
const noSandbox = "http://127.0.0.1:0"

func runningSandbox(dataDir string) string {
	url, err := os.ReadFile(filepath.Join(dataDir, sandboxURLFile))
	if err != nil {
		return noSandbox
	}
	return string(url)
}

// startSandbox runs the sandbox inside a node, and returns its address. That is a listener of its own, which
// outlasts the node's draining. Only the buyer's pages are public, and on a developer's node the records.
func (a *App) startSandbox(ctx context.Context, public *http.ServeMux, address net.Addr) (string, error) {
	dataDir := a.node.dataDir()
	dir := filepath.Join(dataDir, "sandbox")
	if a.Local == nil {
		// Nodes of an outside database may share a data directory.
		dir = sandbox.DirFor(dataDir, address)
	}
	box, err := sandbox.Open(sandbox.Options{Dir: dir})
	if err != nil {
		return "", fmt.Errorf("starting the built-in sandbox (set SEMEL_DATA_DIR or SEMEL_SANDBOX_URL): %w", err)
	}
	a.closers = append(a.closers, func() { _ = box.Close() })
	handler := box.Handler()
	private, err := a.serveAside(ctx, "127.0.0.1:0", handler)
	if err != nil {
		return "", err
	}
	pages := http.StripPrefix("/sandbox", handler)
	public.Handle("/sandbox/pay/", pages)
	if a.developers {
		for _, path := range []string{"effects", "statement.csv", "bank.xml"} {
			public.Handle("GET /sandbox/"+path, pages)
		}
	}
	url, file := "http://"+private.String(), filepath.Join(dataDir, sandboxURLFile)
	a.closers = append(a.closers, func() { _ = os.Remove(file) })
	return url, os.WriteFile(file, []byte(url), 0o600)
}
