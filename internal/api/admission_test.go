package api

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestABurstQueuesButLastingOverloadIsShed(t *testing.T) {
	const calm, slowTurn = time.Hour, 50 * time.Millisecond
	for name, c := range map[string]struct {
		pressure
		refused bool
	}{
		"a burst":                      {pressure{busy: 1500, turn: slowTurn, sinceRefusal: calm}, false},
		"more than a burst":            {pressure{busy: 1600, turn: slowTurn, sinceRefusal: calm}, true},
		"a slow database":              {pressure{busy: 1600, queuedCommits: 1000, sinceRefusal: calm}, true},
		"long polls":                   {pressure{busy: 5000}, false},
		"a queue soon after a refusal": {pressure{busy: 600, turn: slowTurn}, true},
		"room soon after a refusal":    {pressure{busy: 400, turn: slowTurn}, false},
	} {
		assert.Equal(t, c.refused, c.overloaded(), name)
	}
}
