package webhook

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
)

// round is one batch of an endpoint's work.
type round struct {
	*endpoint
	request egress.Request
	window  int
	// The three sources of deliveries take turns, so that none starves.
	fresh, again, retries source
	redelivery            redelivery
	// dropped are the positions of retries whose events have expired, or that the filter now leaves out.
	dropped []int64
	expired int64
	more    bool

	mu    sync.Mutex
	tally tally
}

// source is deliveries in order, of which the first few get started.
type source struct {
	deliveries []*delivery
	started    int
	// end is the position that is reached once all have been.
	end int64
}

// reached is how far a source's cursor may move.
func (s *source) reached() int64 {
	if s.started < len(s.deliveries) {
		return s.deliveries[s.started].event.Position - 1
	}
	return s.end
}

func (s *source) fill(page store.EventPage) {
	for _, event := range page.Events {
		s.deliveries = append(s.deliveries, &delivery{event: event})
	}
	s.end = page.Next.Position
}

// delivery is one event on its way.
type delivery struct {
	event       store.StoredEvent
	tries       int32
	firstFailed time.Time
	done        chan struct{}

	// sentAt stays zero if the request was held back.
	sentAt time.Time
	took   time.Duration
	reply  egress.Reply
	err    error
}

// gather loads a round, or nil if the endpoint is to get nothing now.
func (s *Service) gather(ctx context.Context, job store.Job) (*round, error) {
	now := time.Now()
	e, err := s.load(ctx, uncounted, job.Merchant, job.ID)
	if errors.Is(err, store.ErrNotFound) || err == nil && (e.disabled != "" || e.PausedUntil.After(now)) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	merchant, err := s.store.Merchant(ctx, e.merchant)
	if err != nil {
		return nil, err
	}
	secrets, err := s.secrets(e, now)
	if err != nil {
		return nil, err
	}
	r := &round{endpoint: e, window: int(job.Tries), request: egress.Request{URL: e.url, Live: merchant.Live, Timeout: requestTimeout, ReplyBytes: 4 << 10}}
	for _, secret := range secrets {
		r.request.Secrets = append(r.request.Secrets, secret.Key)
	}
	size := r.window * perWindow
	if e.Down {
		size = 1
	}
	for _, gather := range []func(context.Context, *round, int) error{s.gatherFresh, s.gatherRedelivery, s.gatherRetries} {
		if err := gather(ctx, r, size); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// read goes on past events that have expired, and counts them.
func (s *Service) read(ctx context.Context, r *round, filter store.EventFilter) (store.EventPage, error) {
	filter.Types = r.events
	page, err := s.store.Events(ctx, r.merchant, filter)
	if expired := (*store.ExpiredError)(nil); errors.As(err, &expired) {
		r.expired += expired.Missed
		page, err = store.EventPage{Next: expired.Oldest, More: true}, nil
	}
	r.more = r.more || page.More
	return page, err
}

func (s *Service) gatherFresh(ctx context.Context, r *round, size int) error {
	page, err := s.read(ctx, r, store.EventFilter{After: r.cursor, Limit: size})
	r.fresh.fill(page)
	// Under steady load, more will have come by the end of the round.
	r.cursor.Epoch, r.more = page.Next.Epoch, r.more || len(page.Events) > firstWindow
	return err
}

func (s *Service) gatherRedelivery(ctx context.Context, r *round, size int) error {
	waiting, err := store.Query(ctx, s.store.Pool, pgx.RowToStructByPos[redelivery],
		`SELECT * FROM semel.webhook_redeliveries WHERE endpoint = $1 ORDER BY id LIMIT 1`, [16]byte(r.id))
	if len(waiting) == 0 {
		return err
	}
	r.redelivery, r.more = waiting[0], true
	page, err := s.read(ctx, r, store.EventFilter{After: store.Cursor{Epoch: r.cursor.Epoch, Position: r.redelivery.Position}, Last: r.redelivery.Last, Limit: size})
	if r.again.fill(page); !page.More {
		r.again.end = r.redelivery.Last
	}
	return err
}

func (s *Service) gatherRetries(ctx context.Context, r *round, size int) error {
	due, err := store.Query(ctx, s.store.Pool, pgx.RowToStructByPos[retry],
		`SELECT * FROM semel.webhook_retries WHERE endpoint = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3`, [16]byte(r.id), time.Now(), size)
	if len(due) == 0 {
		return err
	}
	r.more = r.more || len(due) == size
	slices.SortFunc(due, func(a, b retry) int { return cmp.Compare(a.Position, b.Position) })
	positions := make([]int64, len(due))
	for i, retry := range due {
		positions[i] = retry.Position
	}
	events, err := s.store.EventsAt(ctx, r.merchant, positions)
	for _, retry := range due {
		i := slices.IndexFunc(events, func(event store.StoredEvent) bool { return event.Position == retry.Position })
		if i >= 0 && r.wants(events[i]) {
			r.retries.deliveries = append(r.retries.deliveries, &delivery{event: events[i], tries: retry.Tries, firstFailed: retry.FirstFailedAt})
			continue
		}
		if r.dropped = append(r.dropped, retry.Position); i < 0 {
			r.expired++
		}
	}
	return err
}

// send makes the round's requests, a window at a time, and one subject's in order. It stops early if the receiver is
// slow or unreachable, and what it has not started is left for a later round.
func (r *round) send(ctx context.Context, client *egress.Client) {
	var running sync.WaitGroup
	defer running.Wait()
	deadline, slots, latest := time.Now().Add(sendFor), make(chan struct{}, r.window), map[string]*delivery{}
	open := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		t := &r.tally
		return ctx.Err() == nil && time.Now().Before(deadline) && !t.gone && t.retryAfter == 0 && (t.succeeded > 0 || t.unreachable < r.window)
	}
	for d, from := range r.inTurn {
		if slots <- struct{}{}; !open() {
			r.more = true
			return
		}
		from.started++
		before := latest[d.event.Subject]
		latest[d.event.Subject], d.done = d, make(chan struct{})
		running.Go(func() {
			defer func() { close(d.done); <-slots }()
			if before != nil {
				if <-before.done; before.sentAt.IsZero() || !open() {
					return
				}
			}
			r.post(ctx, client, d)
		})
	}
}

func (r *round) inTurn(yield func(*delivery, *source) bool) {
	for i := range max(len(r.retries.deliveries), len(r.again.deliveries), len(r.fresh.deliveries)) {
		for _, from := range []*source{&r.retries, &r.again, &r.fresh} {
			if i < len(from.deliveries) && !yield(from.deliveries[i], from) {
				return
			}
		}
	}
}

// post lets a request finish when the node is stopping, or every restart would cause duplicates.
func (r *round) post(ctx context.Context, client *egress.Client, d *delivery) {
	request := r.request
	request.ID, request.Body, d.sentAt = id.Event.Format(d.event.ID), d.event.Payload, time.Now()
	d.reply, d.err = client.Post(context.WithoutCancel(ctx), request)
	d.took = time.Since(d.sentAt)
	var retryAfter time.Duration
	if !d.reply.OK() {
		retryAfter = d.reply.RetryAfter()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally.add(d.reply.Status, retryAfter)
}
