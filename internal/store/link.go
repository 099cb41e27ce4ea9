package store

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/tuning"
)

// link keeps the pools pointed at the primary. A machine that has died closes no connection and refuses none, so
// left alone each connection would wait for it until its own deadline, and each new one would try it first.
type link struct {
	// scout is the directory's own connection: pools that are stuck cannot keep it from finding a new primary.
	scout    *pgx.Conn
	scouting sync.Mutex
	config   *pgx.ConnConfig

	mu sync.Mutex
	// passedOver are the addresses that the scout tried before the one that it is connected to.
	passedOver []string
	open       map[*linkConn]struct{}
}

// newLink makes the connections of pool go through the link.
func newLink(pool *pgx.ConnConfig) *link {
	l := &link{config: pool.Copy(), open: map[*linkConn]struct{}{}}
	l.config.DialFunc, pool.DialFunc = tuning.Dialer(pool.DialFunc), l.dial
	return l
}

// withScout runs read on the scout, and after a failure looks for the primary afresh.
func (l *link) withScout(ctx context.Context, read func(*pgx.Conn) error) (err error) {
	l.scouting.Lock()
	defer l.scouting.Unlock()
	if l.scout == nil {
		err = l.connect(ctx)
	}
	if err == nil {
		err = read(l.scout)
	}
	if err != nil {
		l.disconnect()
	}
	return err
}

func (l *link) close() {
	l.scouting.Lock()
	defer l.scouting.Unlock()
	l.disconnect()
}

func (l *link) connect(ctx context.Context) (err error) {
	var (
		config = l.config.Copy()
		mu     sync.Mutex // pgx also dials in the background, to cancel.
		tried  []string
	)
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		mu.Lock()
		tried = append(tried, address)
		mu.Unlock()
		return l.config.DialFunc(ctx, network, address)
	}
	if l.scout, err = pgx.ConnectConfig(ctx, config); err != nil {
		return err
	}
	mu.Lock()
	defer mu.Unlock()
	chosen := tried[len(tried)-1]
	l.passOver(slices.DeleteFunc(slices.Clone(tried), func(address string) bool { return address == chosen }))
	return nil
}

// disconnect drops the scout, and with it what is known about the hosts.
func (l *link) disconnect() {
	if l.scout != nil {
		ctx, cancel := context.WithTimeout(context.Background(), directoryPoll)
		defer cancel()
		_ = l.scout.Close(ctx)
		l.scout = nil
	}
	l.passOver(nil)
}

func (l *link) passOver(addresses []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.passedOver = addresses
}

func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	l.mu.Lock()
	skip := slices.Contains(l.passedOver, address)
	l.mu.Unlock()
	if skip {
		return nil, errors.New("not the primary")
	}
	raw, err := l.config.DialFunc(ctx, network, address)
	if err != nil {
		return nil, err
	}
	conn := &linkConn{raw, l}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open[conn] = struct{}{}
	return conn, nil
}

// sever closes every connection of the pools, busy or not. A commit on one of them is then uncertain.
func (l *link) sever() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.open {
		_ = conn.Conn.Close()
	}
	clear(l.open)
}

type linkConn struct {
	net.Conn
	link *link
}

func (c *linkConn) Close() error {
	c.link.mu.Lock()
	delete(c.link.open, c)
	c.link.mu.Unlock()
	return c.Conn.Close()
}
