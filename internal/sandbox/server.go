package sandbox

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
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
// handler drop the connection, and notices a caller that hangs up. It is reused with its maps.
type fastCall struct {
	context.Context
	call          *fasthttp.RequestCtx
	request       *http.Request
	body          bytes.Reader
	asked, header http.Header
	values        []string
	watch         sync.Once
	gone          chan struct{}
}

var fastCalls = sync.Pool{New: func() any {
	w := &fastCall{Context: context.Background(), asked: http.Header{}, header: http.Header{}}
	w.request = (&http.Request{Header: w.asked, Body: io.NopCloser(&w.body)}).WithContext(w)
	return w
}}

func serveFast(handler http.Handler, c *fasthttp.RequestCtx) {
	w, _ := fastCalls.Get().(*fastCall)
	request, err := w.begin(c)
	if err != nil {
		c.SetStatusCode(http.StatusBadRequest)
		return
	}
	defer func() {
		cause := recover()
		if err, _ := cause.(error); cause != nil && !errors.Is(err, http.ErrAbortHandler) {
			panic(cause)
		}
		if cause != nil || w.gone != nil {
			c.HijackSetNoResponse(true)
			c.Hijack(func(net.Conn) {})
			return
		}
		fastCalls.Put(w)
	}()
	handler.ServeHTTP(w, &request)
	for name, values := range w.header {
		c.Response.Header.Set(name, values[0])
	}
}

func (w *fastCall) begin(c *fasthttp.RequestCtx) (request http.Request, err error) {
	clear(w.asked)
	clear(w.header)
	w.call, w.values = c, w.values[:0]
	for name, value := range c.Request.Header.All() {
		w.values = append(w.values, string(value))
		w.asked[string(name)] = slices.Clip(w.values[len(w.values)-1:])
	}
	w.body.Reset(c.PostBody())
	request = *w.request
	request.Method, request.RequestURI, request.Host = string(c.Method()), string(c.RequestURI()), w.asked.Get("Host")
	request.ContentLength = w.body.Size()
	request.URL, err = url.ParseRequestURI(request.RequestURI)
	return request, err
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
