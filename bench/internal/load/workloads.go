package load

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"

	"github.com/google/uuid"
)

// Payments creates payments, each with a fresh UUID v4 key and its own order, and remembers which were
// acknowledged. A request follows from its serial number, so any can be repeated without being kept.
type Payments struct {
	// Duplicates is the share of requests, from 0 to 1, that repeat a recent one.
	Duplicates float64

	apiKeys     []string
	seed        uint64
	orderPrefix string

	mu           sync.Mutex
	acknowledged []bool
}

// duplicateReach is near the number of requests in flight, so duplicates meet both open and settled keys.
const duplicateReach = 256

// NewPayments spreads payments evenly over the given API keys.
func NewPayments(apiKeys ...string) *Payments {
	seed := rand.Uint64()
	return &Payments{apiKeys: apiKeys, seed: seed, orderPrefix: fmt.Sprintf("order-%08x-", uint32(seed))}
}

// OrderPrefix starts every order id of this workload, and no other's.
func (p *Payments) OrderPrefix() string { return p.orderPrefix }

// Acknowledged lists the orders that were answered 201 captured.
func (p *Payments) Acknowledged() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var orders []string
	for serial, acknowledged := range p.acknowledged {
		if acknowledged {
			orders = append(orders, p.orderPrefix+strconv.Itoa(serial))
		}
	}
	return orders
}

// Next is a new payment or a duplicate.
func (p *Payments) Next(request *Request) {
	p.mu.Lock()
	serial := len(p.acknowledged)
	if serial > 0 && rand.Float64() < p.Duplicates {
		serial -= 1 + rand.IntN(min(serial, duplicateReach))
	} else {
		p.acknowledged = append(p.acknowledged, false)
	}
	p.mu.Unlock()
	p.fill(request, serial)
}

// Counts the first 201 captured of each order.
func (p *Payments) Counts(request *Request, reply Reply) bool {
	if !isCaptured(reply) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	first := !p.acknowledged[request.Serial]
	p.acknowledged[request.Serial] = true
	return first
}

func (p *Payments) fill(request *Request, serial int) {
	random := rand.NewPCG(p.seed, uint64(serial))
	request.Serial, request.Method, request.Path = serial, http.MethodPost, "/v1/payments"
	request.APIKey = p.apiKeys[serial%len(p.apiKeys)]
	request.Key = AppendUUID(request.Key[:0], random.Uint64(), random.Uint64())

	body := appendAll(request.Body[:0], `{"order_id":"`, p.orderPrefix)
	body = append(strconv.AppendInt(body, int64(serial), 10), `","amount":`...)
	body = strconv.AppendUint(body, 100+random.Uint64()%50_000, 10)
	request.Body = append(body, `,"currency":"USD","payment_method":"pm_ok"}`...)
}

// AppendUUID spells 128 random bits as a UUID v4.
func AppendUUID(to []byte, high, low uint64) []byte {
	var key uuid.UUID
	binary.BigEndian.PutUint64(key[:8], high&^0xf000|0x4000)
	binary.BigEndian.PutUint64(key[8:], low>>2|1<<63)
	return append(to, key.String()...)
}

func isCaptured(reply Reply) bool {
	return reply.Status == http.StatusCreated && bytes.Contains(reply.Body, []byte(`"status":"captured"`))
}

// Replays repeats, at random, the requests made so far. There must have been one.
func (p *Payments) Replays() Workload {
	p.mu.Lock()
	defer p.mu.Unlock()
	return replays{payments: p, made: len(p.acknowledged)}
}

type replays struct {
	payments *Payments
	made     int
}

func (r replays) Next(request *Request) { r.payments.fill(request, rand.IntN(r.made)) }

func (replays) Counts(_ *Request, reply Reply) bool { return reply.Replayed && isCaptured(reply) }
