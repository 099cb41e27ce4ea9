package testkafka

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
)

// Partitions is how many a test's topics have.
const Partitions = 3

// Start gives a test a broker with topics. Without the jars the test is skipped, or fails if CI is set.
func Start(t testing.TB, topics ...string) *Broker {
	t.Helper()
	testenv.Need(t, "java")
	if _, err := Jars(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	broker, err := StartBroker(t.TempDir(), Light)
	require.NoError(t, err)
	t.Cleanup(broker.Kill)
	require.NoError(t, broker.CreateTopics(t.Context(), Partitions, topics...))
	return broker
}
