package sandbox

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"

	"github.com/valyala/fasthttp"
)

// Serve runs Handler until the listener closes. It takes less processor time than net/http's server, which
// matters where the sandbox shares its cores with what is being measured.
func (s *Sandbox) Serve(listener net.Listener) error {
	handler := s.Handler()
	server := &fasthttp.Server{
		Handler:            func(c *fasthttp.RequestCtx) { serveFast(handler, c) },
		MaxRequestBodySize: requestBytesMax, ReadBufferSize: 8 << 10, // A browser brings every cookie of localhost.
		NoDefaultServerHeader: true, NoDefaultDate: true, DisablePreParseMultipartForm: true,
	}
	return server.Serve(listener)
}

// fastCall is a request's context and response writer. Unlike fasthttpadaptor's, it starts no goroutine, lets a
// handler drop the connection, and notices a caller that hangs up.
type fastCall struct {
	context.Context
	call   *fasthttp.RequestCtx
	header http.Header
	watch  sync.Once
	gone   chan struct{}
}

func serveFast(handler http.Handler, c *fasthttp.RequestCtx) {
	target := string(c.RequestURI())
	parsed, err := url.ParseRequestURI(target)
	if err != nil {
		c.SetStatusCode(http.StatusBadRequest)
		return
	}
	w := &fastCall{Context: context.Background(), call: c, header: http.Header{}}
	request := http.Request{
		Method: string(c.Method()), URL: parsed, RequestURI: target, Host: string(c.Request.Header.Host()), Header: http.Header{},
		Body: io.NopCloser(bytes.NewReader(c.PostBody())), ContentLength: int64(len(c.PostBody())),
	}
	for name, value := range c.Request.Header.All() {
		request.Header[string(name)] = []string{string(value)}
	}
	defer func() {
		cause := recover()
		if err, _ := cause.(error); cause != nil && !errors.Is(err, http.ErrAbortHandler) {
			panic(cause)
		}
		if cause != nil || w.gone != nil {
			c.HijackSetNoResponse(true)
			c.Hijack(func(net.Conn) {})
		}
	}()
	handler.ServeHTTP(w, request.WithContext(w))
	for name, values := range w.header {
		c.Response.Header.Set(name, values[0])
	}
}

func (w *fastCall) Header() http.Header { return w.header }

func (w *fastCall) WriteHeader(status int) { w.call.SetStatusCode(status) }

func (w *fastCall) Write(body []byte) (int, error) { return w.call.Write(body) }

// Done reads the connection to its end, so a call that waits for it is never answered.
func (w *fastCall) Done() <-chan struct{} {
	w.watch.Do(func() {
		w.gone = make(chan struct{})
		conn := w.call.Conn()
		go func() {
			_, _ = io.Copy(io.Discard, conn)
			close(w.gone)
		}()
	})
	return w.gone
}
