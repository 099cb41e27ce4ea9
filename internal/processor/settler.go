package processor

import (
	"context"
	"io"
	"time"
)

// Settler is an Adapter whose processor serves its statements through its API.
type Settler interface {
	// Settlements writes, a page at a time, one file that statement.Read recognises, with at least the lines booked
	// in [from, to). Where there are none it may write nothing.
	Settlements(ctx context.Context, from, to time.Time, w io.Writer) error
}
