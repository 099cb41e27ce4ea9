package wire

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/valyala/fasthttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// replyBytesMax holds the largest page that an adapter asks for several times over.
const replyBytesMax = 8 << 20

// scratch is the memory of one exchange.
type scratch struct {
	header   fasthttp.RequestHeader
	request  []byte
	response fasthttp.Response
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (c *Client) encode(ctx context.Context, s *scratch, method, path, key string, body []byte) {
	c.header.CopyTo(&s.header)
	s.header.SetMethod(method)
	s.header.SetRequestURI(c.base.EscapedPath() + path)
	if key != "" {
		s.header.Set("Idempotency-Key", key)
	}
	if c.ours && trace.SpanContextFromContext(ctx).IsValid() {
		carried := propagation.MapCarrier{}
		propagation.TraceContext{}.Inject(ctx, carried)
		for name, value := range carried {
			s.header.Set(name, value)
		}
	}
	if method != http.MethodGet {
		s.header.SetContentLength(len(body))
	}
	s.request = append(s.header.AppendBytes(s.request[:0]), body...)
}

// exchange writes a request once and reads its reply.
func (c *Client) exchange(ctx context.Context, deadline time.Time, method, path, key string, body []byte) Reply {
	if err := ctx.Err(); err != nil {
		return notSent(err.Error(), 0)
	}
	conn, err := c.pool.get(ctx, deadline)
	if err != nil {
		return notSent("cannot connect: "+err.Error(), 0)
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	c.encode(ctx, s, method, path, key, body)

	// A request under a key moves money, so it is seen through to its deadline even if its caller gives up.
	stayOpen := func() bool { return true }
	if key == "" {
		stayOpen = context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	if _, err = conn.Write(s.request); err == nil {
		err = s.response.ReadLimitBody(conn.reader, replyBytesMax)
	}
	if stayOpen() && err == nil && !s.response.ConnectionClose() && conn.reader.Buffered() == 0 {
		c.pool.put(conn)
	} else {
		_ = conn.Close()
	}
	if err != nil {
		return unanswered(describe(err))
	}
	header := &s.response.Header
	return Reply{
		Status: header.StatusCode(), Body: bytes.Clone(s.response.Body()),
		Replayed: string(header.Peek("Idempotent-Replayed")) == "true", Transient: string(header.Peek("Transient-Error")) == "true",
		retryAfter: retryAfter(header.StatusCode(), header.Peek("Retry-After")),
	}
}

// describe leaves out the parser's own words, which quote the reply.
func describe(err error) string {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, fasthttp.ErrTimeout), errors.Is(err, net.ErrClosed):
		return "no reply in time"
	case errors.Is(err, fasthttp.ErrBodyTooLarge):
		return "the reply is too large"
	default:
		return "the connection ended without a whole reply"
	}
}
