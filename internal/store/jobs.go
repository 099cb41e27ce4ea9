package store

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/id"
)

// Job is a row of the outbox.
type Job struct {
	ID       id.ID
	Kind     string
	Merchant int32
	// Fence is the holder's token, or 0 for a job that its writer does not hold.
	Fence int64
	// Tries is the handler's own count; the outbox only keeps it.
	Tries int32
	// Trace is the W3C traceparent of what caused the job.
	Trace string
	// Payload is encrypted at rest.
	Payload []byte
}

// JobWrite is a Change's instruction to the outbox. One made from a job with a Fence fails its change with
// ErrFenced unless that lease still stands. One made from a job without takes the row from whoever has it.
type JobWrite struct {
	to       parameter
	job      Job
	expected int64
	after    time.Duration
	leased   bool
	parked   string
}

func (j Job) write(after time.Duration) JobWrite {
	w := JobWrite{to: putJobRows, job: j, expected: j.Fence, after: max(after, 0)}
	if j.Fence != 0 {
		w.to = movedJobRows
	}
	w.job.Fence = newFence()
	return w
}

func newFence() int64 { return rand.Int64() | 1 }

// Later releases the job, to be run after a wait.
func (j Job) Later(wait time.Duration) JobWrite { return j.write(wait) }

// Add schedules the job unless it exists.
func (j Job) Add(wait time.Duration) JobWrite {
	w := j.write(wait)
	w.to, w.expected = addedJobRows, 0
	return w
}

// Lease takes or renews the job's lease. Once the change has committed, the holder carries on with held.
func (j Job) Lease(length time.Duration) (write JobWrite, held Job) {
	write = j.write(length)
	write.leased = true
	return write, write.job
}

// Keep renews the lease under the same fence, so that a change made on the holder's behalf fails with ErrFenced
// once the holder has lost the job.
func (j Job) Keep(length time.Duration) JobWrite {
	w := j.write(length)
	w.leased, w.job.Fence = true, j.Fence
	return w
}

// Park leaves the job to an operator.
func (j Job) Park(reason string) JobWrite {
	w := j.write(0)
	w.parked = reason
	return w
}

// Finish deletes the job.
func (j Job) Finish() JobWrite {
	return JobWrite{to: finishedJobRows, job: Job{ID: j.ID}, expected: j.Fence}
}

// Nudge makes a job due at once, unless it is held or parked. It is a hint: whoever relies on it also polls.
func Nudge(jobID id.ID) JobWrite { return JobWrite{to: nudgedJobIDs, job: Job{ID: jobID}} }

func (s *Store) encodeJob(e *encoded, w *JobWrite) {
	job := &w.job
	if w.to == nudgedJobIDs {
		e.add(w.to, id.ID{}, id.ID{}, append(e.spare, job.ID[:]...))
		return
	}
	r := e.newRow().uuid(job.ID).int8(w.expected)
	if w.to == finishedJobRows {
		e.add(w.to, job.ID, job.ID, r)
		return
	}
	var sealed []byte
	if job.Payload != nil {
		sealed = s.Ring.Seal(job.Payload, job.ID[:])
	}
	r = r.int8(job.Fence)
	if w.parked == "" {
		// Rounded up, so that a job is never early.
		r = r.int8((w.after + time.Millisecond - 1).Milliseconds())
	} else {
		r = r.null(pgtype.Int8OID)
	}
	e.add(w.to, job.ID, job.ID, r.int4(job.Merchant).int4(job.Tries).boolean(w.leased).text(job.Kind).
		optionalText(storable(w.parked)).optionalText(job.Trace).bytes(pgtype.ByteaOID, sealed))
}

// Demand asks for due jobs of one kind.
type Demand struct {
	Kind  string
	Most  int
	Lease time.Duration
	// DueAfter skips the part of the index that earlier claims found empty. Finished jobs pile up there for as
	// long as some old snapshot stays open.
	DueAfter time.Time
}

// ClaimJobs leases due jobs, oldest first, and returns them with the database's time.
func (s *Store) ClaimJobs(ctx context.Context, demands []Demand) (jobs []Job, now time.Time, err error) {
	var (
		kinds  []string
		most   []int
		leases []time.Duration
		floors []time.Time
	)
	for _, d := range demands {
		kinds, most, leases, floors = append(kinds, d.Kind), append(most, d.Most), append(leases, d.Lease), append(floors, d.DueAfter)
	}
	fence := newFence()
	rows, _ := s.Pool.Query(ctx, `SELECT now(), c.* FROM (SELECT) clock LEFT JOIN semel.claim_jobs($1, $2, $3, $4, $5) c ON true`,
		kinds, most, leases, floors, fence)
	var (
		jobID           pgtype.UUID
		kind, trace     pgtype.Text
		merchant, tries pgtype.Int4
		sealed          []byte
	)
	_, err = pgx.ForEachRow(rows, []any{&now, &jobID, &kind, &merchant, &tries, &trace, &sealed}, func() error {
		if !jobID.Valid {
			return nil
		}
		job := Job{ID: jobID.Bytes, Kind: kind.String, Merchant: merchant.Int32, Fence: fence, Tries: tries.Int32, Trace: trace.String}
		if sealed != nil {
			var err error
			if job.Payload, err = s.Ring.Open(sealed, job.ID[:]); err != nil {
				// Its lease runs out, and a node that has the key takes it.
				s.logUnreadable(job, err)
				return nil
			}
		}
		jobs = append(jobs, job)
		return nil
	})
	s.leaveIfReadOnly(err)
	return jobs, now, unavailable(err)
}

// HasJob reports whether a job is still in the outbox.
func (s *Store) HasJob(ctx context.Context, jobID id.ID) (bool, error) {
	return QueryOne(ctx, s.Pool, pgx.RowTo[bool], "SELECT EXISTS (SELECT FROM semel.outbox WHERE id = $1)", [16]byte(jobID))
}

// Backlog sums up one kind of job.
type Backlog struct {
	Kind string
	// Due jobs wait for a worker, and OldestDue is how long the first has.
	Due       int64
	OldestDue time.Duration
	Parked    int64
}

// Backlogs measures the given kinds. Counts stop at 100,000.
func (s *Store) Backlogs(ctx context.Context, kinds []string) ([]Backlog, error) {
	return Query(ctx, s.Pool, pgx.RowToStructByPos[Backlog], `
		SELECT k, due.count, coalesce(now() - due.oldest, '0'),
		       (SELECT count(*) FROM (SELECT FROM semel.outbox WHERE kind = k AND due_at IS NULL LIMIT 100000) parked)
		FROM unnest($1::text[]) k, LATERAL (
			SELECT count(*), min(due_at) AS oldest
			FROM (SELECT due_at FROM semel.outbox WHERE kind = k AND due_at <= now() ORDER BY due_at LIMIT 100000) first
		) due`, kinds)
}
