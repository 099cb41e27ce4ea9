package idempotency_test

import (
	"testing"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/storetest"
)

func TestMemoryStore(t *testing.T) {
	t.Parallel()
	store := new(idempotency.MemoryStore)
	storetest.Run(t, func(*testing.T) storetest.Node { return storetest.Node{Store: store} })
}
