//go:build integration

package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
	"github.com/semel/semel/internal/testenv"
)

// This keeps the benchmark working as Semel changes. It asserts no speed.
func TestEverySystemTakesPaymentsAndPreloadedOnesAreValid(t *testing.T) {
	testenv.Need(t, "redis-server")
	dir := t.TempDir()
	b := bench{flags: flags{
		Scenarios: []string{"lone"}, Systems: []string{"semel-redis", "textbook", "river", "dbos"},
		Duration: 100 * time.Millisecond, Rounds: 1, Preload: 500,
		DataDir: dir, JSON: filepath.Join(dir, "rounds.json"), Postgres: map[string]string{"fsync": "off"},
	}}
	require.NoError(t, b.run(t.Context()))

	var tables []report.Table
	text, err := os.ReadFile(b.JSON)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &tables))
	require.Len(t, tables[0].Rows, 5)

	// A second fill goes on from the first, past the payments made since.
	b.rig, err = rig.Start(t.Context(), rig.Options{DataDir: dir, Settings: b.Postgres})
	require.NoError(t, err)
	defer b.rig.Close()
	b.Preload = 1000
	require.NoError(t, b.preload(t.Context()))
	stage, err := b.rig.NewStage(t.Context(), rig.Setup{Kept: largeDatabase})
	require.NoError(t, err)
	defer stage.Close()
	var copies int
	require.NoError(t, stage.DB.QueryRow(t.Context(), "SELECT count(*) FROM semel.payments WHERE order_id LIKE 'earlier-%'").Scan(&copies))
	require.Equal(t, 1000, copies)
	_, err = stage.Semel(t.Context(), "verify")
	require.NoError(t, err)
}
