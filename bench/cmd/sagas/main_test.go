//go:build integration

package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/bench/internal/rig"
)

func TestEverySystemCompletesCheckouts(t *testing.T) {
	program, err := rig.Build(t.Context(), "bench/cmd/sagas")
	require.NoError(t, err)
	output, err := exec.CommandContext(t.Context(), program, "--rounds=1", "--duration=300ms", "--connections=4").CombinedOutput()
	require.NoError(t, err, string(output))
	require.Regexp(t, `(?s)\| semel \| [1-9].*\| dbos \| [1-9].*\| dbos-bare \| [1-9]`, string(output))
}
