package app

import (
	"net"
	"net/netip"

	"github.com/semel/semel/internal/egress"
)

// EventsConfig holds the flags of serve that concern events.
type EventsConfig struct {
	EgressAllow []netip.Prefix `group:"Events" placeholder:"CIDR" help:"Private address ranges that webhooks and saga steps may reach, such as 10.1.0.0/16."`
}

func (a *App) wireEvents() error {
	var policy egress.Policy
	if a.node != nil {
		// A node that only this machine can reach is taken for a developer's.
		host, _, _ := net.SplitHostPort(a.node.Listen)
		policy = egress.Policy{Allowed: a.node.EgressAllow, TestLoopback: host == "localhost" || net.ParseIP(host).IsLoopback()}
	}
	a.Egress = egress.New(policy)
	a.closers = append(a.closers, a.Egress.Close)
	return nil
}
