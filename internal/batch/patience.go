package batch

import (
	"context"
	"sync/atomic"
	"time"
)

// Patience bounds many waits of one length without a timer for each. The zero value is ready.
type Patience struct{ shared atomic.Pointer[deadline] }

type deadline struct {
	context.Context
	cancel  context.CancelFunc
	renewAt time.Time
}

// For returns a context that ends after between nine tenths and all of limit, which must be the same on every call.
func (p *Patience) For(limit time.Duration) context.Context {
	now, shared := time.Now(), p.shared.Load()
	if shared == nil || now.After(shared.renewAt) {
		shared = &deadline{renewAt: now.Add(limit / 10)}
		shared.Context, shared.cancel = context.WithTimeout(context.Background(), limit)
		p.shared.Store(shared)
	}
	return shared.Context
}
