//go:build integration

package drill_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/drill"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

func runDrill(t *testing.T, binary string, flags ...string) (report drill.Report) {
	command := exec.Command(binary, append([]string{"drill", "--json"}, flags...)...)
	// Were the drill or a node to heed these, it could not start.
	command.Env = append(os.Environ(), "SEMEL_DATABASE_URL=unusable", "SEMEL_ENCRYPTION_KEYS=unusable", "SEMEL_TLS_CERT=unusable")
	result := testnode.Run(t, command)
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &report), result.Stderr)
	require.Equal(t, report.OK, result.Status == 0, result.Stderr)
	require.NoError(t, os.RemoveAll(report.Records))
	return report
}

// broken names the checks that failed.
func broken(t *testing.T, report drill.Report) (names []string) {
	for _, check := range report.Checks {
		if check.Broken > 0 {
			names = append(names, check.Name)
			t.Logf("%s: %d times, such as %s", check.Name, check.Broken, check.Examples[0])
		}
	}
	return names
}

func TestTheDefaultDrillPasses(t *testing.T) {
	testenv.Need(t, "redis-server")
	report := runDrill(t, testnode.Binary(t))
	require.Empty(t, broken(t, report))
	require.True(t, report.OK && report.Redis)
	require.Len(t, report.Processors, 5)
	require.NotZero(t, report.FaultCount())
	for _, check := range report.Checks {
		require.NotZero(t, check.Checked, check.Name)
	}
}

// buildWithout builds semel with one file changed. edits are pairs of old and new text.
func buildWithout(t *testing.T, file string, edits []string) (binary string) {
	original, err := filepath.Abs(filepath.Join("..", file))
	require.NoError(t, err)
	source, err := os.ReadFile(original)
	require.NoError(t, err)
	for i := 0; i < len(edits); i += 2 {
		require.Equal(t, 1, strings.Count(string(source), edits[i]), "%s must have this once: %s", file, edits[i])
	}
	dir := t.TempDir()
	changed, overlay, binary := filepath.Join(dir, "changed"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "semel")
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replace, 0o600))
	require.NoError(t, os.WriteFile(changed, []byte(strings.NewReplacer(edits...).Replace(string(source))), 0o600))
	output, err := exec.Command("go", "build", "-ldflags=-s -w", "-overlay", overlay, "-o", binary, "../../cmd/semel").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}

func TestTheDrillCatchesEachMissingSafeguard(t *testing.T) {
	for _, safeguard := range []struct {
		name, file string
		edits      []string
		breaks     string
	}{
		{"stable processor key", "payment/call.go", []string{
			`"/" + part)`, `"/" + part + time.Now().String())`,
		}, "no double charge"},
		{"order constraint", "store/migrations/002_payments.sql", []string{
			"UNIQUE (order_digest, attempt)", "UNIQUE (order_digest, attempt, id)",
		}, "no double charge"},
		{"late-success watch", "payment/schedule.go", []string{
			"verdict := outcome.Verdict\n", "verdict := outcome.Verdict\nif op.Kind == Void && verdict == NotFound { t.voided(); return }\n",
		}, "the processor keeps what the shop was told"},
		{"fence", "store/migrations/004_commit.sql", []string{
			" AND o.fence = j.expected_fence", "", " AND j.expected_fence IN (o.fence, 0)", "",
		}, "no stalled owner's write accepted"},
	} {
		t.Run(safeguard.name, func(t *testing.T) {
			t.Parallel()
			binary := buildWithout(t, safeguard.file, safeguard.edits)
			// A busy machine gets little done in a short drill.
			for _, duration := range []string{"6s", "15s", "40s"} {
				if slices.Contains(broken(t, runDrill(t, binary, "--processor=sandbox", "--duration="+duration, "--clients=16")), safeguard.breaks) {
					return
				}
			}
			t.Errorf("no drill broke %q", safeguard.breaks)
		})
	}
}
