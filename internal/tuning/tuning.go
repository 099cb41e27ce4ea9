// Package tuning sets up the runtime of a process that serves many small requests beside its database.
package tuning

import (
	"context"
	"net"
	"os"
	"runtime"
	"runtime/debug"
)

// CollectLessOften holds until the function that it returns is called. It gives way to whatever the operator has set.
func CollectLessOften() (end func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	// A small live heap would mean dozens of collections a second. The ballast is never touched, so it takes no
	// memory; it only raises the heap size at which a collection starts.
	debug.SetGCPercent(40)
	ballast := make([]byte, 256<<20)
	return func() { runtime.KeepAlive(ballast) }
}

// Listener returns a listener whose connections have been through Socket.
func Listener(inner net.Listener) net.Listener { return listener{inner} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return Socket(conn), err
}

// Dialer returns a dial function whose connections have been through Socket.
func Dialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return Socket(conn), err
	}
}
