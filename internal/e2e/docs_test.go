package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testnode"
)

func TestTheGuaranteesNameTestsThatExist(t *testing.T) {
	page, err := os.ReadFile("../../docs/guarantees.md")
	require.NoError(t, err)
	tests := testnode.Run(t, exec.Command("grep", "-rh", "--include=*_test.go", "--exclude-dir=node_modules", "^func Test", "../..")).Stdout
	names := regexp.MustCompile("`([A-Z]+[a-z][A-Za-z0-9]*)`").FindAllSubmatch(page, -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		require.True(t, strings.Contains(tests, "func Test"+string(name[1])), "there is no test %s", name[1])
	}
}
