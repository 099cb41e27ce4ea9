package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"

	"github.com/semel/semel/bench/internal/load"
)

const largeBytes = 1_000_000

var smallBody = []byte(`{"order_id":"order-1234567","amount":1999,"currency":"USD","payment_method":"pm_ok"}`)

// largeBody is many small objects with their members out of order, which is hard work for the fingerprint.
func largeBody() []byte {
	body := []byte("[")
	for i := 0; len(body) < largeBytes; i++ {
		body = fmt.Appendf(body, `{"sku":"sku-%d","quantity":%d,"description":"A line of a large order","amount":%d},`, i, i%9, i*7)
	}
	return append(bytes.TrimSuffix(body, []byte(",")), ']')
}

// keys sends one request under a new UUID each time.
type keys struct {
	path string
	body []byte
	seed uint64
	made atomic.Int64
}

func (k *keys) fill(request *load.Request, serial int64) {
	random := rand.NewPCG(k.seed, uint64(serial))
	request.Method, request.Path, request.APIKey, request.Body = http.MethodPost, k.path, "caller", k.body
	request.Key = load.AppendUUID(request.Key[:0], random.Uint64(), random.Uint64())
}

func (k *keys) Next(request *load.Request) { k.fill(request, k.made.Add(1)) }

func (*keys) Counts(_ *load.Request, reply load.Reply) bool {
	return reply.Status == http.StatusCreated && bytes.HasSuffix(reply.Body, []byte(`x"}`))
}

// replays repeats, at random, the keys that have been sent.
type replays struct{ *keys }

func (r replays) Next(request *load.Request) { r.fill(request, 1+rand.Int64N(r.made.Load())) }
