package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/store"
)

const (
	// checkpointEvery bounds what a crash makes the next relay repeat.
	checkpointEvery = 200 * time.Millisecond
	// stallWarning is how long the brokers may stay silent before the log says so.
	stallWarning = 10 * time.Second
	// The table is polled this often, and for at most a fifth of the time.
	pollEvery, pollShare = 20 * time.Millisecond, 5
	// pageSize keeps a page small even if its events are large.
	pageSize = 1000
)

var errNewEpoch = errors.New("the database has been restored or promoted")

// publisher sends each merchant's events to Kafka in order, and records how far the brokers have acknowledged them.
// One goroutine feeds it.
type publisher struct {
	*relay
	client *kgo.Client
	// session ends the records that wait; fail ends the session.
	session context.Context
	fail    context.CancelCauseFunc
	epoch   int64
	// sent is each merchant's last position that the client has been given.
	sent map[int32]int64

	open   *checkpoint
	sealed chan *checkpoint
	// confirmed is the log position up to which everything is acknowledged and recorded.
	confirmed atomic.Uint64
}

// checkpoint is the records of a short while.
type checkpoint struct {
	began   time.Time
	cursors map[int32]int64
	lsn     pglogrepl.LSN
	// unacknowledged counts one more for as long as the checkpoint is open. A failed record is never counted off.
	unacknowledged atomic.Int64
	acknowledged   chan struct{}
}

func newCheckpoint() *checkpoint {
	c := &checkpoint{began: time.Now(), cursors: map[int32]int64{}, acknowledged: make(chan struct{})}
	c.unacknowledged.Store(1)
	return c
}

func (c *checkpoint) countOff() {
	if c.unacknowledged.Add(-1) == 0 {
		close(c.acknowledged)
	}
}

func (r *relay) newPublisher(session context.Context, fail context.CancelCauseFunc) (*publisher, error) {
	type cursors struct {
		Epoch     int64
		Merchants []int32
		Positions []int64
	}
	saved, err := store.QueryOne(session, r.store.Pool, pgx.RowToStructByPos[cursors], `
		SELECT semel.current_epoch(), array_agg(merchant), array_agg(semel.resume_position('events', merchant, epoch, position))
		FROM semel.relay_cursors WHERE relay = $1`, r.RelayName)
	if err != nil {
		return nil, err
	}
	p := &publisher{relay: r, session: session, fail: fail, epoch: saved.Epoch, sent: map[int32]int64{}, open: newCheckpoint(), sealed: make(chan *checkpoint, 1)}
	for i, merchant := range saved.Merchants {
		p.sent[merchant] = saved.Positions[i]
	}
	p.client, err = r.connect()
	return p, err
}

// publish waits only while the client's buffer is full. The record is the one that Debezium's outbox router makes
// with deploy/debezium's settings.
func (p *publisher) publish(merchant int32, event store.StoredEvent) {
	c := p.open
	p.sent[merchant], c.cursors[merchant] = event.Position, event.Position
	c.unacknowledged.Add(1)
	p.client.Produce(p.session, &kgo.Record{
		Topic: p.TopicPrefix + event.Aggregate, Key: []byte(event.Subject), Value: event.Payload,
		Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(uuid.UUID(event.ID).String())}, {Key: "type", Value: []byte(event.Type)}},
	}, func(record *kgo.Record, err error) {
		if err != nil {
			p.fail(fmt.Errorf("publishing an event of %s to topic %s: %w", record.Key, record.Topic, err))
			return
		}
		c.countOff()
	})
}

// checkpoint hands the open checkpoint over if it is due and there is room. If not, it grows.
func (p *publisher) checkpoint() {
	if time.Since(p.open.began) >= checkpointEvery && len(p.sealed) == 0 {
		p.seal()
	}
}

func (p *publisher) seal() {
	p.open.countOff()
	select {
	case p.sealed <- p.open:
	case <-p.session.Done():
	}
	p.open = newCheckpoint()
}

// finish ends the session once what has been sent is recorded.
func (p *publisher) finish() {
	p.seal()
	close(p.sealed)
}

// recordAcknowledged saves each checkpoint once the brokers have all of it.
func (p *publisher) recordAcknowledged(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case c, more := <-p.sealed:
			if !more {
				return context.Canceled
			}
			if err := p.awaitBrokers(ctx, c); err != nil {
				return err
			}
			if err := p.save(ctx, c.cursors); err != nil {
				return err
			}
			p.confirmed.Store(max(p.confirmed.Load(), uint64(c.lsn)))
		}
	}
}

func (p *publisher) awaitBrokers(ctx context.Context, c *checkpoint) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.acknowledged:
			return nil
		case <-time.After(stallWarning):
			probe, cancel := context.WithTimeout(ctx, time.Second)
			slog.Warn("Kafka has not acknowledged events; still trying", "for", time.Since(c.began).Round(time.Second), "error", p.client.Ping(probe))
			cancel()
		}
	}
}

func (p *publisher) save(ctx context.Context, cursors map[int32]int64) error {
	if len(cursors) == 0 {
		return nil
	}
	var (
		merchants []int32
		positions []int64
	)
	for merchant, position := range cursors {
		merchants, positions = append(merchants, merchant), append(positions, position)
	}
	tag, err := p.store.Pool.Exec(ctx, `
		INSERT INTO semel.relay_cursors
		SELECT name, merchant, $3, position FROM semel.relays, unnest($4::integer[], $5::bigint[]) c (merchant, position)
		WHERE name = $1 AND holder = $2
		ON CONFLICT (relay, merchant) DO UPDATE SET epoch = excluded.epoch, position = excluded.position`,
		p.RelayName, p.holder, p.epoch, merchants, positions)
	if err == nil && tag.RowsAffected() == 0 {
		return errDeposed
	}
	return err
}

// heads reads where each merchant's events end, and fails if that is in another history than the session's.
func (p *publisher) heads(ctx context.Context, last store.EventHeads) (store.EventHeads, error) {
	heads, err := p.store.EventHeads(ctx, last)
	if err == nil && heads.Epoch != p.epoch {
		err = errNewEpoch
	}
	return heads, err
}

// catchUp publishes from the table until each merchant has reached its position. Merchants take turns.
func (p *publisher) catchUp(ctx context.Context, positions map[int32]int64) error {
	for behind := true; behind; {
		behind = false
		for merchant, last := range positions {
			if p.sent[merchant] >= last {
				continue
			}
			if err := p.publishPage(ctx, merchant, last); err != nil {
				return err
			}
			behind = true
			p.checkpoint()
		}
	}
	return nil
}

func (p *publisher) publishPage(ctx context.Context, merchant int32, last int64) error {
	filter := store.EventFilter{Last: last, Limit: pageSize}
	// Without a cursor, the relay starts from the oldest event that is kept.
	if position, begun := p.sent[merchant]; begun {
		filter.After = store.Cursor{Epoch: p.epoch, Position: position}
	}
	page, err := p.store.Events(ctx, merchant, filter)
	if expired := (*store.ExpiredError)(nil); errors.As(err, &expired) {
		slog.Error("events expired before the relay got to them, and will never reach Kafka", "merchant_number", merchant, "events", expired.Missed)
		missed.Add(float64(expired.Missed))
		page, err = store.EventPage{Next: expired.Oldest}, nil
	}
	if err == nil && page.Next.Epoch != p.epoch {
		err = errNewEpoch
	}
	if err != nil {
		return err
	}
	for _, event := range page.Events {
		p.publish(merchant, event)
	}
	p.sent[merchant] = page.Next.Position
	publishedFromTable.Add(float64(len(page.Events)))
	return nil
}

func (p *publisher) followTable(ctx context.Context) (err error) {
	for heads := (store.EventHeads{}); ; {
		started := time.Now()
		if heads, err = p.heads(ctx, heads); err != nil {
			return err
		}
		pause := min(max(pollEvery, pollShare*time.Since(started)), time.Second)
		if err := p.catchUp(ctx, heads.Positions); err != nil {
			return err
		}
		if p.checkpoint(); !backoff.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}
