package webhook

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/store"
)

const (
	jobKind = "webhook"
	// A round starts requests for sendFor, and each may take requestTimeout. The lease outlasts both, and the commit.
	sendFor, requestTimeout, lease = 3 * time.Second, 15 * time.Second, 25 * time.Second
	// turn is how long a busy endpoint keeps its slot before it queues again.
	turn = 10 * time.Second
	// Without new events the dispatcher still looks this often, for retries that have come due.
	dispatchEvery = 500 * time.Millisecond
	// dispatchShare keeps it to a twentieth of the time, however many endpoints there are.
	dispatchShare = 20
	// restPerJob makes rounds fewer and fuller when many endpoints are busy, since each costs several queries.
	restPerJob = 20 * time.Millisecond
)

// Dispatch gives a job to each endpoint that has work, until ctx ends.
func (s *Service) Dispatch(ctx context.Context) {
	for inUse := false; ; {
		var moved <-chan struct{}
		if inUse {
			moved = s.feed.Moved(feed.AnyMerchant)
		}
		started := time.Now()
		jobs, endpoints, err := s.dueJobs(ctx)
		rest := min(dispatchShare*time.Since(started)+time.Duration(len(jobs))*restPerJob, time.Second)
		if inUse = endpoints; len(jobs) > 0 {
			err = s.store.Commit(&store.Change{Jobs: jobs})
			s.worker.Wake()
		}
		if err != nil && !errors.Is(err, store.ErrUnavailable) && !errors.Is(err, store.ErrStale) {
			slog.Error("cannot dispatch webhooks", "error", err)
		}
		due := time.After(dispatchEvery)
		if !backoff.Sleep(ctx, rest) {
			return
		}
		select {
		case <-ctx.Done():
		case <-moved:
		case <-due:
		}
	}
}

func (s *Service) dueJobs(ctx context.Context) (jobs []store.JobWrite, anyEnabled bool, err error) {
	type due struct {
		AnyEnabled bool
		IDs        [][16]byte
		Merchants  []int32
	}
	found, err := store.QueryOne(ctx, s.store.Pool, pgx.RowToStructByPos[due], `
		SELECT EXISTS (SELECT FROM semel.webhook_endpoints WHERE disabled IS NULL), array_agg(id), array_agg(merchant)
		FROM semel.webhook_endpoints e
		WHERE disabled IS NULL AND (paused_until IS NULL OR paused_until <= $1)
		  AND (position < (SELECT max(position) FROM semel.events WHERE merchant = e.merchant) OR epoch <> $2
		       OR (SELECT min(due_at) FROM semel.webhook_retries WHERE endpoint = e.id) <= $1
		       OR (SELECT true FROM semel.webhook_redeliveries WHERE endpoint = e.id LIMIT 1))
		  AND (SELECT true FROM semel.outbox WHERE id = e.id) IS NULL`, time.Now(), s.store.Directory().Epoch.Number)
	for i, endpointID := range found.IDs {
		jobs = append(jobs, store.Job{ID: endpointID, Kind: jobKind, Merchant: found.Merchants[i], Tries: firstWindow}.Add(0))
	}
	return jobs, found.AnyEnabled, err
}

// deliver is an endpoint's job: round after round, each committed under the job's lease. The job's Tries keep the
// window.
func (s *Service) deliver(ctx context.Context, job store.Job) error {
	for started := time.Now(); ; {
		r, err := s.gather(ctx, job)
		if err != nil {
			return errors.Join(err, s.store.Commit(&store.Change{Jobs: []store.JobWrite{job.Later(firstRetry)}}))
		}
		if r == nil {
			// The dispatcher brings the job back whenever there is work.
			return s.store.Commit(&store.Change{Jobs: []store.JobWrite{job.Finish()}})
		}
		r.send(ctx, s.client)
		change := r.conclude(time.Now())
		job.Tries = int32(r.tally.nextWindow(r.window))
		next, goOn := job.Finish(), false
		if r.more && ctx.Err() == nil && r.disabled == "" && !r.PausedUntil.After(time.Now()) {
			if next, goOn = job.Later(0), time.Since(started) < turn; goOn {
				next, job = job.Lease(lease)
			}
		}
		change.Jobs = []store.JobWrite{next}
		if err := s.store.Commit(change); err != nil || !goOn {
			return err
		}
	}
}
