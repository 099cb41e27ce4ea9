package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
)

// Many short histories, since an answered key has nothing more to show.
const (
	histories      = 12
	clients        = 6
	stepsPerClient = 5
)

// step performs one random operation, and returns its rule: given the key's state, whether the result that was seen
// is right, and the state that follows.
type step[State comparable] func(node int, dice *mathrand.Rand) func(State) (bool, State)

// checkHistory has clients take steps on one key at once, and looks for an order of them that real time allows and
// that obeys every rule.
func checkHistory[State comparable](t *testing.T, seed int, newClient func() step[State]) {
	var (
		operations = make([]porcupine.Operation, clients*stepsPerClient)
		all        sync.WaitGroup
		start      = time.Now()
	)
	for client := range clients {
		all.Go(func() {
			next, dice := newClient(), mathrand.New(mathrand.NewPCG(uint64(seed), uint64(client)))
			for i := range stepsPerClient {
				called := time.Since(start)
				rule := next(client%2, dice)
				operations[client*stepsPerClient+i] = porcupine.Operation{
					ClientId: client, Call: int64(called), Input: rule, Return: int64(time.Since(start)),
				}
			}
		})
	}
	all.Wait()
	model := porcupine.Model{
		Init: func() any { return *new(State) },
		Step: func(state, rule, _ any) (bool, any) { return rule.(func(State) (bool, State))(state.(State)) },
	}
	require.True(t, porcupine.CheckOperations(model, operations), "history %d has no legal order", seed)
}

// keyState is the model of a key in a store. Its leases either last an hour or ended an hour ago, so that no rule
// depends on a clock.
type keyState struct {
	state idempotency.State
	owner [16]byte
	body  string
}

func (k keyState) openFor(lease idempotency.Lease) bool {
	return k.owner == lease.Owner && k.state != idempotency.Answered
}

// when is the rule of an operation that succeeds, and leads to then, exactly if its condition holds.
func when(succeeded bool, condition func(keyState) bool, then keyState) func(keyState) (bool, keyState) {
	return func(k keyState) (bool, keyState) {
		if condition(k) {
			return succeeded, then
		}
		return !succeeded, k
	}
}

func storeIsLinearizable(t *testing.T, a, b *Node) {
	for seed := range histories {
		key := newLease()
		key.Resumable = true
		checkHistory(t, seed, func() step[keyState] {
			client := &storeClient{t: t, lease: rival(key)}
			return func(node int, dice *mathrand.Rand) func(keyState) (bool, keyState) {
				return client.step(t.Context(), []*Node{a, b}[node], dice)
			}
		})
	}
}

// storeClient mostly does what a request would do next, and sometimes something out of turn.
type storeClient struct {
	t     *testing.T
	lease idempotency.Lease
	holds bool
	seen  idempotency.Record
}

func (c *storeClient) step(ctx context.Context, n *Node, dice *mathrand.Rand) func(keyState) (bool, keyState) {
	if c.holds || dice.IntN(8) == 0 {
		c.holds = false
		return c.finish(ctx, n, dice)
	}
	lease, seen := rival(c.lease), c.seen
	running := keyState{state: idempotency.Running, owner: lease.Owner}
	c.seen = idempotency.Record{}
	switch {
	case seen.State == idempotency.Resumable && dice.IntN(4) == 0:
		released, err := n.Store.ReleaseStuck(ctx, lease.ID)
		assert.NoError(c.t, err)
		return when(released, func(k keyState) bool { return k.state == idempotency.Resumable }, keyState{})
	case seen.State == idempotency.Resumable:
		c.lease, c.holds = lease, n.resume(c.t, lease, idempotency.Lease{Owner: seen.Owner})
		return when(c.holds, func(k keyState) bool { return k.state == idempotency.Resumable && k.owner == seen.Owner }, running)
	case dice.IntN(2) == 0:
		c.lease, c.holds = lease, n.acquire(c.t, lease)
		return when(c.holds, func(k keyState) bool { return k == keyState{} }, running)
	}
	c.seen = n.get(c.t, lease)
	got := keyState{c.seen.State, c.seen.Owner, string(c.seen.Response.Body)}
	return func(k keyState) (bool, keyState) { return k == got, k }
}

func (c *storeClient) finish(ctx context.Context, n *Node, dice *mathrand.Rand) func(keyState) (bool, keyState) {
	lease := c.lease
	held := func(err error) bool {
		return !errors.Is(err, idempotency.ErrLeaseLost) && assert.NoError(c.t, err)
	}
	isOpen := func(k keyState) bool { return k.openFor(lease) }
	switch dice.IntN(4) {
	case 0:
		answered := keyState{idempotency.Answered, lease.Owner, rand.Text()}
		stored := held(n.Store.Complete(ctx, lease, created(answered.body)))
		return func(k keyState) (bool, keyState) {
			if isOpen(k) {
				return stored, answered
			}
			return stored == (k.owner == lease.Owner), k
		}
	case 1:
		assert.NoError(c.t, n.Store.Release(ctx, lease))
		return func(k keyState) (bool, keyState) { return when(isOpen(k), isOpen, keyState{})(k) }
	}
	lease.Duration = -time.Hour
	return when(held(n.Store.Renew(ctx, lease)), isOpen, keyState{state: idempotency.Resumable, owner: lease.Owner})
}

// register is the model of a key as clients see it, through the middleware and any cache: written once.
type register struct{ request, answer string }

func requestsAreLinearizable(t *testing.T, a, b *Node) {
	servers := serve(t, a, b, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s %s", body, rand.Text())
	})
	for seed := range histories {
		key := rand.Text()
		// A request takes effect at its claim, so a refusal may precede the first answer but never the claim.
		request := func(node int, dice *mathrand.Rand) func(register) (bool, register) {
			body := strconv.Itoa(dice.IntN(2))
			reply := post(servers[[]*Node{a, b}[node]], key, body)
			got := register{body, reply.Body.String()}
			return func(r register) (bool, register) {
				switch {
				case reply.Code == http.StatusConflict:
					return true, r
				case reply.Code == http.StatusUnprocessableEntity:
					return r != register{} && r.request != body, r
				case reply.Header().Get(idempotency.HeaderReplayed) != "":
					return r == got, r
				}
				return reply.Code == http.StatusOK && r == register{}, got
			}
		}
		checkHistory(t, seed, func() step[register] { return request })
	}
}
