// Package storetest checks that an idempotency store, alone or behind a cache, keeps the promises that the
// middleware relies on.
package storetest

import (
	"bytes"
	"crypto/rand"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
)

// patience is how long a check waits for something that must happen.
const patience = time.Minute

// Node is one process's handle on the store under test.
type Node struct {
	Store idempotency.Store
	Cache idempotency.Cache // Optional.
}

// Run runs the suite. Each call of connect returns another handle on the same data, as a second process would have.
// The checks run in parallel on random keys, so the store need not be empty.
func Run(t *testing.T, connect func(t *testing.T) Node) {
	a, b := connect(t), connect(t)
	for name, check := range map[string]func(t *testing.T, a, b *Node){
		"an answer comes back byte for byte":          answerRoundTrips,
		"one of many claimants wins":                  oneClaimantWins,
		"one of many takers of a dead claim wins":     oneTakerWins,
		"a stalled owner is fenced out":               stalledOwnerIsFenced,
		"a takeover never overwrites an answer":       takeoverSparesAnswer,
		"a lease runs out and can be renewed":         leaseRunsOut,
		"answers expire and unresolved keys do not":   onlyAnswersExpire,
		"an operator releases only stuck keys":        operatorReleases,
		"operations are linearizable":                 storeIsLinearizable,
		"requests are linearizable":                   requestsAreLinearizable,
		"duplicates over two nodes run once":          duplicatesRunOnce,
		"another request under the key is refused":    mismatchIsRefused,
		"a large response is never run a second time": largeResponseRunsOnce,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, &a, &b)
		})
	}
}

func random() (bytes [16]byte) {
	_, _ = rand.Read(bytes[:])
	return bytes
}

func newLease() idempotency.Lease {
	return idempotency.Lease{
		ID: random(), Fingerprint: random(), Owner: random(), Duration: time.Hour, Retention: time.Hour, Request: "POST /orders é",
	}
}

// rival is another attempt at the same request.
func rival(lease idempotency.Lease) idempotency.Lease {
	lease.Owner, lease.Duration = random(), time.Hour
	return lease
}

// deadLease is what a process leaves behind that dies in a resumable handler.
func deadLease() idempotency.Lease {
	lease := newLease()
	lease.Duration, lease.Resumable = 0, true
	return lease
}

func created(body string) idempotency.Response {
	return idempotency.Response{Status: http.StatusCreated, Header: http.Header{}, Body: []byte(body)}
}

func (n *Node) acquire(t *testing.T, lease idempotency.Lease) bool {
	t.Helper()
	won, err := n.Store.Acquire(t.Context(), lease)
	assert.NoError(t, err)
	return won
}

func (n *Node) resume(t *testing.T, lease, previous idempotency.Lease) bool {
	t.Helper()
	won, err := n.Store.Resume(t.Context(), lease, previous.Owner)
	assert.NoError(t, err)
	return won
}

// get returns the zero Record for a key that has none.
func (n *Node) get(t *testing.T, lease idempotency.Lease) idempotency.Record {
	t.Helper()
	record, err := n.Store.Get(t.Context(), lease.ID)
	if !assert.NoError(t, err) || record == nil {
		return idempotency.Record{}
	}
	return *record
}

func (n *Node) await(t *testing.T, lease idempotency.Lease, state idempotency.State) {
	t.Helper()
	require.Eventually(t, func() bool { return n.get(t, lease).State == state }, patience, 20*time.Millisecond)
}

// race calls try from many goroutines, over both nodes, and counts the calls that return true.
func race(a, b *Node, racers int, try func(*Node) bool) int {
	var wins atomic.Int32
	var all sync.WaitGroup
	for i := range racers {
		all.Go(func() {
			if try([]*Node{a, b}[i%2]) {
				wins.Add(1)
			}
		})
	}
	all.Wait()
	return int(wins.Load())
}

func answerRoundTrips(t *testing.T, a, b *Node) {
	lease := newLease()
	require.Zero(t, b.get(t, lease))
	require.True(t, a.acquire(t, lease))
	require.Equal(t, idempotency.Record{State: idempotency.Running, Fingerprint: lease.Fingerprint, Owner: lease.Owner}, b.get(t, lease))

	response := idempotency.Response{
		Status: http.StatusPaymentRequired,
		Header: http.Header{"Content-Type": {"application/json"}, "Link": {"<b>", "", "<a>"}},
		Body:   bytes.Repeat([]byte{0, 0xff, '\n'}, 10_000),
	}
	require.NoError(t, a.Store.Complete(t.Context(), lease, response))
	require.NoError(t, a.Store.Complete(t.Context(), lease, created("repeated")))
	require.NoError(t, a.Store.Release(t.Context(), lease))
	require.ErrorIs(t, a.Store.Renew(t.Context(), lease), idempotency.ErrLeaseLost)

	record := b.get(t, lease)
	require.Equal(t, idempotency.Answered, record.State)
	require.Equal(t, lease.Fingerprint, record.Fingerprint)
	require.Equal(t, response, record.Response)
	require.WithinDuration(t, time.Now().Add(lease.Retention), record.Expires, patience)
}

func oneClaimantWins(t *testing.T, a, b *Node) {
	lease := newLease()
	require.Equal(t, 1, race(a, b, 50, func(n *Node) bool { return n.acquire(t, rival(lease)) }))
}

func oneTakerWins(t *testing.T, a, b *Node) {
	dead := deadLease()
	require.True(t, a.acquire(t, dead))
	b.await(t, dead, idempotency.Resumable)
	require.Equal(t, 1, race(a, b, 50, func(n *Node) bool { return n.resume(t, rival(dead), dead) }))
}

func stalledOwnerIsFenced(t *testing.T, a, b *Node) {
	stalled := deadLease()
	require.True(t, a.acquire(t, stalled))
	b.await(t, stalled, idempotency.Resumable)
	taker := rival(stalled)
	require.True(t, b.resume(t, taker, stalled))

	require.ErrorIs(t, a.Store.Renew(t.Context(), stalled), idempotency.ErrLeaseLost)
	require.ErrorIs(t, a.Store.Complete(t.Context(), stalled, created("stale")), idempotency.ErrLeaseLost)
	require.NoError(t, a.Store.Release(t.Context(), stalled))
	require.Equal(t, idempotency.Record{State: idempotency.Running, Fingerprint: taker.Fingerprint, Owner: taker.Owner}, a.get(t, stalled))
}

func takeoverSparesAnswer(t *testing.T, a, b *Node) {
	slow := deadLease()
	require.True(t, a.acquire(t, slow))
	b.await(t, slow, idempotency.Resumable)
	require.NoError(t, a.Store.Complete(t.Context(), slow, created("late")))
	require.False(t, b.resume(t, rival(slow), slow))
	require.Equal(t, created("late"), b.get(t, slow).Response)
}

func leaseRunsOut(t *testing.T, a, b *Node) {
	lease := newLease()
	lease.Duration = 50 * time.Millisecond
	require.True(t, a.acquire(t, lease))
	b.await(t, lease, idempotency.Unresolved)
	require.False(t, b.acquire(t, rival(lease)))
	require.False(t, b.resume(t, rival(lease), lease))

	lease.Duration, lease.Resumable = time.Hour, true
	require.NoError(t, a.Store.Renew(t.Context(), lease))
	require.Equal(t, idempotency.Running, b.get(t, lease).State)
	require.False(t, b.resume(t, rival(lease), lease))
}

func onlyAnswersExpire(t *testing.T, a, b *Node) {
	unresolved, answered := newLease(), newLease()
	unresolved.Duration, unresolved.Retention, answered.Retention = 0, time.Second, time.Second
	require.True(t, a.acquire(t, unresolved))
	require.True(t, a.acquire(t, answered))
	require.NoError(t, a.Store.Complete(t.Context(), answered, created("first")))
	b.await(t, answered, 0)
	require.Equal(t, idempotency.Unresolved, b.get(t, unresolved).State)

	next := rival(answered)
	next.Fingerprint = random()
	require.Equal(t, 1, race(a, b, 10, func(n *Node) bool { return n.acquire(t, rival(next)) }))
	record := a.get(t, next)
	require.Equal(t, idempotency.Record{State: idempotency.Running, Fingerprint: next.Fingerprint, Owner: record.Owner}, record)
}

func operatorReleases(t *testing.T, a, b *Node) {
	stuck, running, answered := newLease(), newLease(), deadLease()
	stuck.Duration = 0
	for _, lease := range []idempotency.Lease{stuck, running, answered} {
		require.True(t, a.acquire(t, lease))
	}
	require.NoError(t, a.Store.Complete(t.Context(), answered, created("")))
	b.await(t, stuck, idempotency.Unresolved)

	listed := map[idempotency.Digest]string{}
	for key, err := range b.Store.Stuck(t.Context()) {
		require.NoError(t, err)
		listed[key.ID] = key.Request
	}
	require.Equal(t, stuck.Request, listed[stuck.ID])
	for _, lease := range []idempotency.Lease{stuck, running, answered, newLease()} {
		_, isListed := listed[lease.ID]
		released, err := b.Store.ReleaseStuck(t.Context(), lease.ID)
		require.NoError(t, err)
		require.Equal(t, lease == stuck, isListed)
		require.Equal(t, lease == stuck, released)
	}
	require.ErrorIs(t, a.Store.Complete(t.Context(), stuck, created("")), idempotency.ErrLeaseLost)
	require.True(t, a.acquire(t, rival(stuck)))
}
