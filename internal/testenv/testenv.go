// Package testenv finds the outside programs that tests need, gives them ports, and freezes them.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Need returns the path of program. Where it is missing, the test is skipped, or fails if CI is set.
func Need(t testing.TB, program string) string {
	t.Helper()
	// Debian puts daemons in /usr/sbin, which only root has on PATH.
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed, and CI skips nothing", program)
	}
	t.Skipf("%s is not installed", program)
	return ""
}
