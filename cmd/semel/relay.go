package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/relay"
)

func init() { register[relayCommand](groupRun, "relay", "Publish events to Kafka.") }

type relayCommand struct {
	Start  relayStart  `cmd:"" name:"run" default:"withargs" help:"Publish, or stand by while another relay does (the default)."`
	Status relayStatus `cmd:"" help:"Show how far behind each relay is."`
	Drop   relayDrop   `cmd:"" help:"Remove a stopped relay's replication slot and cursors."`
}

type relayStart struct {
	relay.Config
	MetricsListen string `placeholder:"ADDR" help:"Serve /metrics on this address. Keep it private."`
	databaseFlags
	logFlags
}

func (c *relayStart) Run(ctx context.Context) error {
	c.startLogging()
	return c.withNew(ctx, app.ProcessorConfig{}, func(a *app.App) error { return a.Relay(ctx, c.Config, c.MetricsListen) })
}

type relayStatus struct {
	databaseFlags
	outputFlags
}

func (c *relayStatus) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		statuses, err := relay.Statuses(ctx, a.Store)
		if err != nil {
			return err
		}
		return show(c.outputFlags, statuses, func(w io.Writer) {
			fmt.Fprintln(w, "NAME\tRUNNING\tEVENTS BEHIND\tSECONDS BEHIND\tSLOT\tLOG HELD")
			for _, s := range statuses {
				held := fmt.Sprint(s.SlotBytes>>20, " MB")
				if s.SlotLost {
					held = "lost"
				}
				fmt.Fprintf(w, "%s\t%t\t%d\t%.1f\t%s\t%s\n", s.Name, s.Active, s.LagEvents, s.LagSeconds, cmp.Or(s.Slot, "none"), held)
			}
		})
	})
}

type relayDrop struct {
	relay.Identity
	databaseFlags
	outputFlags
}

func (c *relayDrop) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		if err := relay.Drop(ctx, a.Store, c.RelayName); err != nil {
			return err
		}
		return show(c.outputFlags, map[string]string{"dropped": c.RelayName}, func(w io.Writer) { fmt.Fprintln(w, "Dropped relay", c.RelayName) })
	})
}
