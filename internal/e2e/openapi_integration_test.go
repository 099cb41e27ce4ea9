//go:build integration

package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

func TestGeneratedRequestsGetNo5xxAndNoReplyThatBreaksTheSpec(t *testing.T) {
	program, shop := testenv.Need(t, "schemathesis"), testnode.New(t)
	participant := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer participant.Close()
	node := shop.Start()
	node.Settle(path(node.Pay("o", "pm_ok"), "refunds"), "k", `{"amount":1}`).Expect(201)
	hooks, err := filepath.Abs("testdata/schemathesis_hooks.py")
	require.NoError(t, err)

	command := exec.Command(program, "run", node.URL+"/openapi.json", "--header=Authorization: Bearer "+shop.APIKey,
		"--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
		"--phases=examples,coverage,fuzzing", "--max-examples=20", "--seed=1", "--no-color", "--no-shrink", "--suppress-health-check=all")
	command.Dir = t.TempDir()
	command.Env = append(os.Environ(), "SCHEMATHESIS_HOOKS="+hooks, "PARTICIPANT_URL="+participant.URL, "PYTHONDONTWRITEBYTECODE=1")
	result := testnode.Run(t, command)
	require.Zero(t, result.Status, result.Stdout+result.Stderr)
	t.Log(result.Stdout)
}
