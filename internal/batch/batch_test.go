package batch

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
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

func TestAStuckBatchEndsItsCallersWaitAndThatOfThoseBehindIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release, ran := make(chan struct{}), []int{}
		q := New(Limits{Workers: 1, Batch: 2, Queued: 8, Wait: 10 * time.Second}, func(calls []*Call[int, int]) {
			<-release
			for _, call := range calls {
				ran, call.Out = append(ran, call.In), -call.In
			}
		})
		var callers sync.WaitGroup
		expect := func(in, wantOut int, wantErr error) {
			callers.Go(func() {
				out, err := q.Do(t.Context(), in)
				assert.ErrorIs(t, err, wantErr, in)
				assert.Equal(t, wantOut, out)
			})
			synctest.Wait()
		}
		expect(1, 0, ErrUnfinished)
		expect(2, 0, ErrNotRun)
		time.Sleep(9 * time.Second)
		// A late caller has its own ten seconds, though the batch ahead has room.
		expect(3, -3, nil)
		time.Sleep(2 * time.Second)
		close(release)
		callers.Wait()
		q.Close()
		require.Equal(t, []int{1, 3}, ran)
	})
}
