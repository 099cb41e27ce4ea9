package testnode

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Metric reads one series, named with its labels, from a --metrics-listen address. One that is absent is 0.
func Metric(t testing.TB, address, series string) float64 {
	t.Helper()
	for line := range strings.Lines(Client{T: t, URL: "http://" + address}.Get("/metrics").Expect(http.StatusOK).Body) {
		if text, found := strings.CutPrefix(strings.TrimSpace(line), series+" "); found {
			value, err := strconv.ParseFloat(text, 64)
			require.NoError(t, err)
			return value
		}
	}
	return 0
}
