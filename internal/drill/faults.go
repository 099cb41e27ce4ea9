package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/dbproxy"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
)

// fault harms one part, and heals it before it returns. Outages are short, because retries back off to minutes.
type fault struct {
	name   string
	strike func(*saboteur, context.Context) error
}

// errMissed means that a fault found nothing to strike, and does not count.
var errMissed = errors.New("missed")

// Each list of faults has a saboteur of its own, so faults of different lists overlap.
var (
	nodeFaults = []fault{
		{"node: killed", func(s *saboteur, ctx context.Context) error { return s.bounce(ctx, &s.node().process, syscall.SIGKILL) }},
		{"node: killed in a commit", (*saboteur).killInCommit},
		{"node: drained", func(s *saboteur, ctx context.Context) error { return s.bounce(ctx, &s.node().process, syscall.SIGTERM) }},
		{"node: frozen past its leases", func(s *saboteur, ctx context.Context) error {
			victim := s.node()
			defer victim.stall()()
			victim.freeze(ctx, processorTimeout+3*time.Second+s.upTo(time.Second))
			return nil
		}},
	}
	databaseFaults = []fault{
		{"database: crashed", (*saboteur).crashDatabase},
		{"database: commit lost", func(s *saboteur, ctx context.Context) error {
			return s.inCommit(ctx, s.node(), dbproxy.BeforeCommit, func() {})
		}},
		{"database: commit's reply lost", func(s *saboteur, ctx context.Context) error {
			return s.inCommit(ctx, s.node(), dbproxy.AfterCommit, func() {})
		}},
		{"database: connections cut", func(s *saboteur, _ context.Context) error {
			s.node().link.CutAll()
			return nil
		}},
		{"database: silent to one node", func(s *saboteur, ctx context.Context) error {
			victim := s.node()
			defer victim.stall()()
			defer victim.link.BlackHole()()
			backoff.Sleep(ctx, s.upTo(2*time.Second))
			return nil
		}},
	}
	leaseFaults = []fault{{"node: writes under a lost lease", (*saboteur).writeAsStalledOwners}}
	redisFaults = []fault{
		{"redis: flushed", (*saboteur).flushRedis},
		{"redis: killed", func(s *saboteur, ctx context.Context) error { return s.bounce(ctx, s.redis, syscall.SIGKILL) }},
		{"redis: frozen", func(s *saboteur, ctx context.Context) error {
			s.redis.freeze(ctx, s.upTo(time.Second))
			return nil
		}},
	}
	remoteFaults = []fault{
		spell("processor: drops requests", sandbox.DropRequest), spell("processor: drops replies", sandbox.DropReply),
		spell("processor: acts after the timeout", sandbox.Late), spell("processor: answers late", sandbox.Slow),
		spell("processor: fails", sandbox.Fail), spell("processor: throttles", sandbox.Throttle),
		{"shop: services fail", func(s *saboteur, ctx context.Context) error {
			s.services.flaky.Store(true)
			defer s.services.flaky.Store(false)
			backoff.Sleep(ctx, s.upTo(time.Second))
			return nil
		}},
	}
)

type saboteur struct {
	*run
	random *rand.Rand
}

// work deals faults like cards, so that even a short run meets each of them.
func (s *saboteur) work(ctx context.Context, faults []fault) error {
	for {
		for _, n := range s.random.Perm(len(faults)) {
			if !backoff.Sleep(ctx, s.upTo(time.Second)) || time.Now().After(s.faultsEnd) {
				return ctx.Err()
			}
			switch err := faults[n].strike(s, ctx); {
			case err == nil:
				s.count(faults[n].name)
			case !errors.Is(err, errMissed):
				return fmt.Errorf("%s: %w", faults[n].name, err)
			}
		}
	}
}

// upTo returns at least a quarter of most.
func (s *saboteur) upTo(most time.Duration) time.Duration {
	return most - time.Duration(s.random.Int64N(int64(most*3/4)))
}

func (s *saboteur) node() *node { return pick(s.random, s.nodes) }

func (s *saboteur) bounce(ctx context.Context, p *process, signal syscall.Signal) error {
	p.stop(signal)
	backoff.Sleep(ctx, s.upTo(time.Second/2))
	return p.restart(ctx)
}

// inCommit holds a node's next commit at a moment, runs during, and cuts the connection.
func (s *saboteur) inCommit(ctx context.Context, n *node, moment dbproxy.Moment, during func()) error {
	trap := n.link.TrapCommit(moment, "")
	defer trap.Cut()
	select {
	case <-trap.Caught:
		during()
		return nil
	case <-time.After(time.Second):
		return errMissed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *saboteur) killInCommit(ctx context.Context) error {
	victim, moment := s.node(), pick(s.random, []dbproxy.Moment{dbproxy.BeforeCommit, dbproxy.AfterCommit})
	if err := s.inCommit(ctx, victim, moment, func() { victim.stop(syscall.SIGKILL) }); err != nil {
		return err
	}
	return victim.restart(ctx)
}

func (s *saboteur) crashDatabase(ctx context.Context) error {
	if err := s.database.Crash(ctx); err != nil {
		return err
	}
	defer s.Store.Pool.Reset()
	return s.database.Restart(ctx)
}

func (s *saboteur) flushRedis(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", s.redisSocket())
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err = io.WriteString(conn, "FLUSHALL\r\nQUIT\r\n"); err == nil {
		_, err = io.Copy(io.Discard, conn)
	}
	return err
}

// spell gives a share of all calls to processors a fault, for a while.
func spell(name string, kind sandbox.Fault) fault {
	return fault{name, func(s *saboteur, ctx context.Context) (err error) {
		for _, shop := range s.shops {
			if kind != sandbox.Fail || !shop.storesFailures {
				err = errors.Join(err, shop.sandbox.SetFaults(sandbox.Faults{Seed: s.random.Uint64(), Rates: map[sandbox.Fault]float64{kind: 0.1}}))
			}
		}
		backoff.Sleep(ctx, s.upTo(time.Second))
		for _, shop := range s.shops {
			err = errors.Join(err, shop.sandbox.SetFaults(sandbox.Faults{}))
		}
		return err
	}}
}

// writeAsStalledOwners commits what the owner of a payment's job would after a long pause: "this job is done",
// under a fence that has since changed. Version checks hide a missing fence from the other faults.
func (s *saboteur) writeAsStalledOwners(ctx context.Context) error {
	const mostWrites = 5
	var (
		earlier map[id.ID]store.Job
		writes  int
	)
	for writes == 0 && time.Now().Before(s.faultsEnd) && backoff.Sleep(ctx, 200*time.Millisecond) {
		jobs, err := store.Query(ctx, s.Store.Pool, func(row pgx.CollectableRow) (job store.Job, err error) {
			err = row.Scan((*[16]byte)(&job.ID), &job.Kind, &job.Merchant, &job.Fence)
			return job, err
		}, "SELECT id, kind, merchant, fence FROM semel.outbox WHERE kind = $1", store.PaymentJob)
		if err != nil {
			return errMissed
		}
		current := map[id.ID]store.Job{}
		for _, job := range jobs {
			current[job.ID] = job
			if stale, seen := earlier[job.ID]; seen && stale.Fence != job.Fence && writes < mostWrites {
				err := s.Store.Commit(&store.Change{Merchant: stale.Merchant, Jobs: []store.JobWrite{stale.Finish()}})
				if err == nil || errors.Is(err, store.ErrFenced) {
					writes++
					s.mu.Lock()
					s.staleWrites = append(s.staleWrites, staleWrite{Payment: id.Payment.Format(job.ID), Accepted: err == nil})
					s.mu.Unlock()
				}
			}
		}
		earlier = current
	}
	if writes == 0 {
		return errMissed
	}
	return nil
}
