package app

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/webhook"
)

// EgressConfig says where merchants' URLs may lead.
type EgressConfig struct {
	EgressAllow []netip.Prefix `group:"Events" placeholder:"CIDR" help:"Private address ranges that webhooks and saga steps may reach, such as 10.1.0.0/16."`
}

// EventsConfig holds the flags of serve that concern events.
type EventsConfig struct {
	EgressConfig   `embed:""`
	EventRetention time.Duration `group:"Events" default:"720h" help:"How long events and the log of webhook attempts are kept; 0 is for ever."`
}

func (a *App) wireEvents() error {
	// A command sends nothing, and only checks URLs.
	policy := egress.Policy{TestLoopback: true}
	if a.node != nil {
		policy = egress.Policy{Allowed: a.node.EgressAllow, TestLoopback: a.developers}
	}
	a.Egress, a.Feed = egress.New(policy), feed.New(a.Store)
	a.closers = append(a.closers, a.Egress.Close)
	a.Webhooks = webhook.New(a.Store, a.Feed, a.Egress, a.Worker)
	if a.node == nil {
		return nil
	}
	a.tasks = append(a.tasks, a.Feed.Watch, a.Webhooks.Dispatch, a.Webhooks.Measure)
	a.onDrain = append(a.onDrain, a.Feed.Drain)
	return a.scheduleEventExpiry(a.node.EventRetention)
}

func (a *App) scheduleEventExpiry(retention time.Duration) error {
	if retention < 0 {
		return errors.New("--event-retention must not be negative")
	}
	if retention == 0 {
		retention = time.Since(time.Unix(0, 0))
	}
	a.Worker.Every("expire-events", min(retention, time.Minute), 5*time.Minute, func(ctx context.Context) error {
		before := time.Now().Add(-retention)
		return errors.Join(feed.Expire(ctx, a.Store, before), a.Webhooks.Expire(ctx, before))
	})
	return nil
}
