//go:build integration

package sdk

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
)

// installers each put a client into an empty project, as docs/clients.md says to, and return its driver.
var installers = map[string]func(t *testing.T, root, project string) *exec.Cmd{
	"go": func(t *testing.T, root, project string) *exec.Cmd {
		const module = "github.com/semel/semel"
		copyDriver(t, project, "driver.go")
		mustRun(t, project, "go", "mod", "init", "shop")
		mustRun(t, project, "go", "mod", "edit", "-replace", module+"="+root, "-require", module+"@v0.0.0")
		// With the repository's checksums, the build asks no checksum database.
		mustRun(t, project, "cp", filepath.Join(root, "go.sum"), ".")
		mustRun(t, project, "go", "build", "-mod=mod", "-o", "driver")
		return exec.Command(filepath.Join(project, "driver"))
	},
	"typescript": func(t *testing.T, root, project string) *exec.Cmd {
		npm := testenv.Need(t, "npm")
		testenv.Need(t, filepath.Join(root, "sdk/typescript/node_modules/.bin/tsc"))
		mustRun(t, filepath.Join(root, "sdk/typescript"), npm, "pack", "--pack-destination", project)
		mustRun(t, project, npm, "install", "--prefix", ".", "--prefer-offline", "--no-audit", only(t, project, "*.tgz"))
		return exec.Command("node", copyDriver(t, project, "driver.mjs"))
	},
	"python": func(t *testing.T, root, project string) *exec.Cmd {
		tools := cmp.Or(os.Getenv("SEMEL_TOOLS"), os.ExpandEnv("$HOME/.cache/semel/tools"))
		builder := testenv.Need(t, filepath.Join(tools, "sdk-python/bin/python"))
		python := filepath.Join(project, "venv/bin/python")
		mustRun(t, project, builder, "-m", "build", "--no-isolation", "--outdir", ".", filepath.Join(root, "sdk/python"))
		mustRun(t, project, builder, "-m", "venv", "--without-pip", "venv")
		mustRun(t, project, builder, "-m", "pip", "--python", python, "install", "--no-compile", only(t, project, "*.whl"))
		return exec.Command(python, copyDriver(t, project, "driver.py"))
	},
}

func mustRun(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, output)
}

func copyDriver(t *testing.T, project, name string) string {
	mustRun(t, "testdata", "cp", name, project)
	return filepath.Join(project, name)
}

func only(t *testing.T, dir, pattern string) string {
	matches, err := filepath.Glob(filepath.Join(dir, pattern))
	require.NoError(t, err)
	require.Len(t, matches, 1)
	return matches[0]
}
