package batch

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCallsQueuedBehindABatchShareTheNextAndOverflowIsRefused(t *testing.T) {
	started, release := make(chan []int, 2), make(chan struct{})
	q := New(Limits{Workers: 1, Batch: 8, Queued: 3}, func(calls []*Call[int, int]) {
		var ins []int
		for _, call := range calls {
			ins = append(ins, call.In)
		}
		started <- ins
		<-release
	})
	ctx, giveUp := context.WithCancel(t.Context())
	held := make(chan error)
	go func() { _, err := q.Do(ctx, 1); held <- err }()
	require.Equal(t, []int{1}, <-started)
	giveUp()
	require.ErrorIs(t, <-held, ErrUnfinished)

	require.NoError(t, q.Send(2))
	_, err := q.Do(ctx, 3)
	require.ErrorIs(t, err, ErrNotRun)
	require.NoError(t, q.Send(4))
	require.ErrorIs(t, q.Send(5), ErrNotRun)

	close(release)
	q.Close()
	require.Equal(t, []int{2, 4}, <-started, "a call whose caller gave up in the queue must not run")
	require.ErrorIs(t, q.Send(6), ErrNotRun)
}
