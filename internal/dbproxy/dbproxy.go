// Package dbproxy stands between a node and PostgreSQL, and breaks their connections at chosen moments. Unlike a
// general fault proxy it knows a commit when it sees one.
package dbproxy

import (
	"bytes"
	"net"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
)

var commitCall = []byte("semel.commit_batch")

// Proxy listens on loopback.
type Proxy struct {
	// URL reaches the database through the proxy.
	URL string

	listener         net.Listener
	network, address string
	trap             atomic.Pointer[Trap]
	// flow is write-locked during a black hole.
	flow  sync.RWMutex
	conns sync.Map
}

// Moment is when a trap closes on a commit.
type Moment int

const (
	// BeforeCommit: the database never hears of it.
	BeforeCommit Moment = iota
	// AfterCommit: the database has committed, and the node never hears of it.
	AfterCommit
)

// Trap catches one commit, holds its connection, and cuts it when told to.
type Trap struct {
	// Caught is closed once the commit has reached the moment.
	Caught chan struct{}

	moment  Moment
	holding []byte
	cut     chan struct{}
}

// Cut drops the connection of the commit, now or as soon as it is caught.
func (t *Trap) Cut() { close(t.cut) }

// Start proxies the database at a URL.
func Start(databaseURL string) (*Proxy, error) {
	config, err := pgconn.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	p := &Proxy{}
	p.network, p.address = pgconn.NetworkAddress(config.Host, config.Port)
	if p.listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	p.URL = (&url.URL{
		Scheme: "postgres", User: url.UserPassword(config.User, config.Password), Host: p.listener.Addr().String(),
		Path: config.Database, RawQuery: "sslmode=disable",
	}).String()
	go func() {
		for {
			node, err := p.listener.Accept()
			if err != nil {
				return
			}
			go p.serve(node)
		}
	}()
	return p, nil
}

// TrapCommit catches the next commit whose first packet holds the text. It replaces a trap that has caught nothing.
func (p *Proxy) TrapCommit(moment Moment, holding string) *Trap {
	trap := &Trap{Caught: make(chan struct{}), moment: moment, holding: []byte(holding), cut: make(chan struct{})}
	p.trap.Store(trap)
	return trap
}

// BlackHole passes nothing on, and closes nothing, until heal is called.
func (p *Proxy) BlackHole() (heal func()) {
	p.flow.Lock()
	return sync.OnceFunc(p.flow.Unlock)
}

// CutAll drops every connection.
func (p *Proxy) CutAll() {
	for conn := range p.conns.Range {
		_ = conn.(net.Conn).Close()
	}
}

// Close stops the proxy.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.CutAll()
}

func (p *Proxy) serve(node net.Conn) {
	p.conns.Store(node, nil)
	defer p.conns.Delete(node)
	defer node.Close()
	database, err := net.Dial(p.network, p.address)
	if err != nil {
		return
	}
	var awaitingReply atomic.Pointer[Trap]
	go p.pipe(node, database, func([]byte) *Trap { return awaitingReply.Load() })
	p.pipe(database, node, func(packet []byte) *Trap {
		trap := p.trap.Load()
		if trap == nil || !bytes.Contains(packet, commitCall) || !bytes.Contains(packet, trap.holding) || !p.trap.CompareAndSwap(trap, nil) {
			return nil
		}
		if trap.moment == BeforeCommit {
			return trap
		}
		awaitingReply.Store(trap)
		return nil
	})
}

// pipe copies packets until either side closes, or springs returns a trap.
func (p *Proxy) pipe(to, from net.Conn, springs func(packet []byte) *Trap) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		p.flow.RLock()
		trap := springs(buffer[:n])
		p.flow.RUnlock()
		if trap != nil {
			close(trap.Caught)
			<-trap.cut
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
