package load

import (
	"bufio"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/semel/semel/internal/tuning"
)

// NoReply is the status of a request whose connection failed. The reply's body is the error.
const NoReply = 0

const (
	// replyTimeout outlasts Semel's default processor timeout.
	replyTimeout = 45 * time.Second
	// redialPause keeps a closed loop from spinning against a server that has died.
	redialPause = 50 * time.Millisecond
)

// conn is one keep-alive connection, reopened when it fails.
type conn struct {
	addr     string
	socket   net.Conn
	reader   *bufio.Reader
	wire     []byte
	response fasthttp.Response
	renewAt  time.Time
}

func (c *conn) open() error {
	target, err := netip.ParseAddrPort(c.addr)
	if err != nil || !target.Addr().IsLoopback() {
		return fmt.Errorf("load goes only to a loopback address and port, not to %q", c.addr)
	}
	if c.socket, err = net.DialTimeout("tcp", c.addr, replyTimeout); err != nil {
		return err
	}
	c.socket, c.renewAt = tuning.Socket(c.socket), time.Time{}
	c.reader = bufio.NewReader(c.socket)
	c.response.Header.DisableNormalizing()
	return nil
}

func (c *conn) close() {
	if c.socket != nil {
		_ = c.socket.Close()
		c.socket = nil
	}
}

func (c *conn) exchange(request *Request) Reply {
	if err := c.roundTrip(request); err != nil {
		c.close()
		time.Sleep(redialPause)
		return Reply{Status: NoReply, Body: []byte(err.Error())}
	}
	if c.response.ConnectionClose() {
		c.close()
	}
	return Reply{
		Status:   c.response.StatusCode(),
		Replayed: string(c.response.Header.Peek("Idempotent-Replayed")) == "true",
		Body:     c.response.Body(),
	}
}

func (c *conn) roundTrip(request *Request) error {
	if c.socket == nil {
		if err := c.open(); err != nil {
			return err
		}
	}
	if time.Until(c.renewAt) < 0 {
		c.renewAt = time.Now().Add(time.Second)
		if err := c.socket.SetDeadline(c.renewAt.Add(replyTimeout)); err != nil {
			return err
		}
	}
	c.wire = request.appendTo(c.wire[:0], c.addr)
	if _, err := c.socket.Write(c.wire); err != nil {
		return err
	}
	return c.response.Read(c.reader)
}

func (r *Request) appendTo(wire []byte, host string) []byte {
	wire = appendAll(wire, r.Method, " ", r.Path, " HTTP/1.1\r\nHost: ", host)
	if r.APIKey != "" {
		wire = appendAll(wire, "\r\nAuthorization: Bearer ", r.APIKey)
	}
	if len(r.Key) > 0 {
		wire = append(append(wire, "\r\nIdempotency-Key: "...), r.Key...)
	}
	if len(r.Body) > 0 {
		wire = append(wire, "\r\nContent-Type: application/json\r\nContent-Length: "...)
		wire = strconv.AppendInt(wire, int64(len(r.Body)), 10)
	}
	return append(append(wire, "\r\n\r\n"...), r.Body...)
}

func appendAll(to []byte, parts ...string) []byte {
	for _, part := range parts {
		to = append(to, part...)
	}
	return to
}
