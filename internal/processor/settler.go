package processor

import (
	"context"
	"iter"
	"time"

	"github.com/semel/semel/internal/statement"
)

// Settler is an Adapter whose processor serves its statements through its API.
type Settler interface {
	// Settlements yields at least the lines booked in [from, to), a page at a time, in no set order. Where the
	// processor's own file names its lines, they have the same Key here. Their Number is 0.
	Settlements(ctx context.Context, from, to time.Time) iter.Seq2[statement.Line, error]
}
