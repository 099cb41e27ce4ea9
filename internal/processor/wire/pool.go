package wire

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/valyala/fasthttp/fasthttpproxy"
	"golang.org/x/net/http/httpproxy"

	"github.com/semel/semel/internal/tuning"
)

const (
	dialTimeout = 10 * time.Second
	// A connection is closed after between one and two of these without use. That is below the minute after which
	// load balancers tend to close one, and meeting a closing connection would make an outcome unknown.
	sweepEvery = 20 * time.Second
)

// pool keeps HTTP/1.1 connections to one host. It stands in for a library's transport because those resend a
// request when a reused connection fails, or cannot say whether any of it left.
type pool struct {
	address string
	tls     *tls.Config
	// throughProxy is nil unless the environment names a proxy for this host.
	throughProxy func(address string) (net.Conn, error)

	mu sync.Mutex
	// idle has the most recently used last. Its first untouched have not been used since the last sweep.
	idle      []*connection
	untouched int
	sweeping  bool
}

type connection struct {
	net.Conn
	socket syscall.RawConn
	reader *bufio.Reader
}

func newPool(base *url.URL) (*pool, error) {
	p := &pool{address: net.JoinHostPort(base.Hostname(), cmp.Or(base.Port(), map[string]string{"http": "80", "https": "443"}[base.Scheme]))}
	if base.Scheme == "https" {
		p.tls = &tls.Config{ServerName: base.Hostname(), ClientSessionCache: tls.NewLRUClientSessionCache(1)}
	}
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: base})
	if proxy != nil {
		dialer := &fasthttpproxy.Dialer{
			Config: httpproxy.Config{HTTPProxy: proxy.String(), HTTPSProxy: proxy.String()}, DialDualStack: true, Timeout: dialTimeout, ConnectTimeout: dialTimeout,
		}
		p.throughProxy, err = dialer.GetDialFunc(false)
	}
	return p, err
}

// get returns a connection on which nothing has been sent for this request.
func (p *pool) get(ctx context.Context, deadline time.Time) (*connection, error) {
	for c := p.pop(); c != nil; c = p.pop() {
		if c.SetDeadline(deadline) == nil && c.isQuiet() {
			return c, nil
		}
		_ = c.Close()
	}
	ctx, cancel := context.WithTimeout(ctx, min(dialTimeout, time.Until(deadline)))
	defer cancel()
	c, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.SetDeadline(deadline); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (p *pool) dial(ctx context.Context) (_ *connection, err error) {
	c := &connection{}
	if p.throughProxy != nil {
		c.Conn, err = p.throughProxy(p.address)
	} else {
		c.Conn, err = new(net.Dialer).DialContext(ctx, "tcp", p.address)
	}
	if err != nil {
		return nil, err
	}
	c.Conn = tuning.Socket(c.Conn)
	if socket, ok := c.Conn.(syscall.Conn); ok {
		c.socket, err = socket.SyscallConn()
	}
	if err == nil && p.tls != nil {
		secured := tls.Client(c.Conn, p.tls)
		c.Conn, err = secured, secured.HandshakeContext(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.reader = bufio.NewReaderSize(c.Conn, p.headerBytesMax())
	return c, nil
}

// headerBytesMax bounds a reply's header, which must fit the connection's buffer. Vendors send long security policies.
func (p *pool) headerBytesMax() int {
	if p.tls != nil {
		return 32 << 10
	}
	return 4 << 10
}

// isQuiet reports that the peer has neither closed the idle connection nor written to it.
func (c *connection) isQuiet() bool {
	if c.socket == nil {
		return true
	}
	var err error
	failed := c.socket.Control(func(fd uintptr) {
		var one [1]byte
		_, _, err = syscall.Recvfrom(int(fd), one[:], syscall.MSG_PEEK)
	})
	return failed == nil && errors.Is(err, syscall.EAGAIN)
}

func (p *pool) pop() *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 {
		return nil
	}
	c := p.idle[last]
	p.idle[last] = nil
	p.idle, p.untouched = p.idle[:last], min(p.untouched, last)
	return c
}

// put keeps a connection. The account's limit on calls at once bounds how many there are.
func (p *pool) put(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, c)
	if !p.sweeping {
		p.sweeping = true
		time.AfterFunc(sweepEvery, p.sweep)
	}
}

func (p *pool) sweep() {
	p.mu.Lock()
	unused := slices.Clone(p.idle[:p.untouched])
	p.idle = slices.Delete(p.idle, 0, p.untouched)
	p.untouched = len(p.idle)
	if p.sweeping = len(p.idle) > 0; p.sweeping {
		time.AfterFunc(sweepEvery, p.sweep)
	}
	p.mu.Unlock()
	for _, c := range unused {
		_ = c.Close()
	}
}
