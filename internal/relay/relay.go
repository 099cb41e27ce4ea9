// Package relay publishes committed events to Kafka. It reads PostgreSQL's logical replication where it can, and the
// event table where it cannot. A merchant's positions have no gaps, so whatever the log repeats or lacks shows by
// arithmetic, and what it lacks is read from the table.
package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/store"
)

// Config is a relay's settings. Its tags make it command-line flags.
type Config struct {
	Kafka          `embed:""`
	Identity       `embed:""`
	TopicPrefix    string        `default:"semel." help:"Topics are this and the kind of subject: semel.payment, semel.saga."`
	RelaySource    string        `default:"auto" enum:"auto,log,table" help:"log is logical replication; table polls; auto takes the log if the database offers it."`
	RelayLease     time.Duration `default:"5s" help:"How long after the active relay has died another takes over."`
	ReplicationURL string        `placeholder:"URL" help:"A direct connection for replication, if --database-url goes through a pooler."`
}

// Identity names a relay.
type Identity struct {
	RelayName string `default:"main" help:"Relays of one name take turns; each name gets every event."`
}

var validName = regexp.MustCompile(`^[a-z0-9_]{1,40}$`)

var errDeposed = errors.New("the lease has passed to another relay")

// relay is one process's part in a named relay.
type relay struct {
	Config
	store  *store.Store
	holder int64
}

// Run publishes whenever this process holds the lease, until ctx ends. It outlasts any outage of the database or
// the brokers, and fails only on bad settings.
func Run(ctx context.Context, s *store.Store, config Config) error {
	if !validName.MatchString(config.RelayName) {
		return errors.New("--relay-name must be up to 40 of a-z, 0-9 and _")
	}
	if config.RelayLease < 500*time.Millisecond {
		return errors.New("--relay-lease must be at least 500ms")
	}
	client, err := config.connect()
	if err != nil {
		return err
	}
	client.Close()

	r := &relay{Config: config, store: s, holder: rand.Int64()}
	defer r.release(ctx)
	go r.measure(ctx)
	for failures, standingBy, pause := 0, false, time.Duration(0); backoff.Sleep(ctx, pause); {
		started, err := time.Now(), r.claim(ctx)
		if err == nil {
			standingBy, err = false, r.lead(ctx)
		}
		switch pause = r.RelayLease / 10; {
		case ctx.Err() != nil:
		case errors.Is(err, errDeposed):
			if !standingBy {
				slog.Info("standing by: another relay is active", "relay", r.RelayName)
			}
			standingBy = true
		default:
			if time.Since(started) > time.Minute {
				failures = 0
			}
			pause, failures = backoff.Delay(failures, 100*time.Millisecond, 5*time.Second, rand.Uint64()), failures+1
			sessionFailures.Inc()
			slog.Error("the relay has stopped publishing and will start again", "error", err)
		}
	}
	return nil
}

// claim takes or renews the lease.
func (r *relay) claim(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, max(r.RelayLease, 5*time.Second))
	defer cancel()
	tag, err := r.store.Pool.Exec(ctx, `
		INSERT INTO semel.relays AS r VALUES ($1, $2, now() + $3::interval)
		ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, lease_until = excluded.lease_until
		WHERE r.holder = excluded.holder OR r.lease_until < now()`, r.RelayName, r.holder, r.RelayLease)
	if err == nil && tag.RowsAffected() == 0 {
		return errDeposed
	}
	return err
}

// release spares the next relay the wait. If it fails, the lease runs out.
func (r *relay) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = r.store.Pool.Exec(ctx, `UPDATE semel.relays SET lease_until = now() WHERE name = $1 AND holder = $2`, r.RelayName, r.holder)
}

// lead is one session as the active relay. Any failure ends it, and the next starts from what was acknowledged.
func (r *relay) lead(stop context.Context) error {
	active.Set(1)
	defer active.Set(0)
	group, ctx := errgroup.WithContext(context.WithoutCancel(stop))
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	// A relay that is asked to stop first settles what it has sent, so that the next repeats nothing.
	defer context.AfterFunc(stop, func() { time.AfterFunc(5*time.Second, func() { fail(nil) }) })()

	p, err := r.newPublisher(ctx, fail)
	if err != nil {
		return err
	}
	defer p.client.Close()
	group.Go(func() error {
		for backoff.Sleep(ctx, r.RelayLease/4) {
			if err := r.claim(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error { return p.recordAcknowledged(ctx) })
	group.Go(func() error {
		reading, stopReading := context.WithCancel(ctx)
		defer stopReading()
		defer context.AfterFunc(stop, stopReading)()
		err := r.read(reading, p)
		if stop.Err() == nil {
			return err
		}
		p.finish()
		return nil
	})
	if err = group.Wait(); errors.Is(err, context.Canceled) {
		err = context.Cause(ctx)
	}
	return err
}

func (r *relay) read(ctx context.Context, p *publisher) error {
	if r.RelaySource != "table" {
		err := r.followLog(ctx, p)
		if r.RelaySource == "log" || !errors.Is(err, errNoLog) {
			return err
		}
		slog.Warn("following the event table instead of the log", "because", err)
	}
	if err := dropSlot(ctx, r.store, r.RelayName); err != nil {
		slog.Warn("cannot drop the unused replication slot, which holds on to the log", "error", err)
	}
	slog.Info("the relay is active", "relay", r.RelayName, "source", "table")
	return p.followTable(ctx)
}

// Drop removes a relay that is not running: its slot, so that the log is let go, and its cursors, so that events
// are. A relay of that name would then start again from the oldest event.
func Drop(ctx context.Context, s *store.Store, name string) error {
	statuses, err := Statuses(ctx, s)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(statuses, func(status Status) bool { return status.Name == name })
	if i >= 0 && statuses[i].Active {
		return fmt.Errorf("relay %q is running; stop it and its standbys first", name)
	}
	if err := dropSlot(ctx, s, name); err != nil {
		return err
	}
	if i < 0 {
		return fmt.Errorf("relay %q: %w", name, store.ErrNotFound)
	}
	_, err = s.Pool.Exec(ctx, `DELETE FROM semel.relays WHERE name = $1`, name)
	return err
}
