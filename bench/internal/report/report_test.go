package report

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func sample() *Table {
	table := &Table{Title: "Speed", Method: "Closed loop."}
	for _, rate := range []float64{6000, 4000, 4400} {
		table.Add("Semel", Figure{"a second", rate}, Figure{"p99 ms", 12.34})
	}
	table.Add("A & B", Figure{"a second", 2200})
	return table
}

func TestMarkdownShowsMediansAndTheRange(t *testing.T) {
	var out strings.Builder
	require.NoError(t, sample().WriteMarkdown(&out))
	require.Contains(t, out.String(), "| Semel | 4,400 (4,000 to 6,000) | 12.3 |\n| A & B | 2,200 |  |\n")
}

func TestBarsAreToScale(t *testing.T) {
	var out strings.Builder
	require.NoError(t, sample().WriteSVG(&out))
	require.Regexp(t, `(?s)Semel.*width="440".*A &amp; B.*width="220"`, out.String())
}
