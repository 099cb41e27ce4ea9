// Package rediscache puts Redis 7 or Valkey (standalone, Sentinel or Cluster) in front of any idempotency store. It
// holds encrypted final answers that expire with their rows, and short locks that make duplicates wait.
//
// The store decides everything. While Redis is stopped or hung it is bypassed, and it is used again when it returns.
package rediscache

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/batch"
	"github.com/semel/semel/keyring"
)

const (
	defaultTimeout = 250 * time.Millisecond
	// lockLife only has to cover the time until the store shows the claim.
	lockLife = 10 * time.Second
	// maxAnswer leaves large answers to the store, where they hold up nobody else's pipeline.
	maxAnswer = 64 << 10

	// With this many requests at work, each is waiting its turn anyway, and fuller pipelines save them all CPU.
	crowd      = 32
	crowdPause = time.Millisecond

	lockMark   = "L"
	answerMark = "A"

	unlockScript = `if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0`
)

// Cache is an idempotency.Cache.
type Cache struct {
	ring    *keyring.Ring
	prefix  func() string
	timeout time.Duration
	logger  *slog.Logger

	link    *link
	queue   *batch.Queue[command, string]
	holders atomic.Int32 // Requests that found nothing and have not left.
	// A lock's token is owner and then the count of locks.
	owner string
	locks atomic.Uint64
}

// Option changes a default of New.
type Option func(*Cache)

// WithPrefix puts a prefix, asked for on each request, in every Redis key. Stores that share a Redis and a key ring
// need different prefixes. Change it when the store loses rows, as in a restore, so that no answer outlives its row.
func WithPrefix(prefix func() string) Option { return func(c *Cache) { c.prefix = prefix } }

// WithTimeout sets the longest that a request waits for Redis. The default is 250 ms.
func WithTimeout(timeout time.Duration) Option { return func(c *Cache) { c.timeout = timeout } }

// WithLogger sets where outages are logged. The default is slog.Default().
func WithLogger(logger *slog.Logger) Option { return func(c *Cache) { c.logger = logger } }

// New returns a cache on the Redis at rawURL, which need not be up. A cluster is recognised by itself:
//
//	redis://user:password@host:6379/0       (rediss:// for TLS)
//	redis://node1:6379?addr=node2:6379
//	redis://sentinel1:26379?addr=sentinel2:26379&master_set=mymaster
func New(rawURL string, ring *keyring.Ring, options ...Option) (*Cache, error) {
	client, err := rueidis.ParseURL(rawURL)
	if _, quotesPassword := errors.AsType[*url.Error](err); quotesPassword {
		return nil, errors.New("the Redis URL is malformed; it should look like redis://user:password@host:6379/0")
	} else if err != nil {
		return nil, fmt.Errorf("reading the Redis URL: %w", err)
	}
	if client.Sentinel.MasterSet != "" {
		parsed, _ := url.Parse(rawURL)
		client.Sentinel.Username = parsed.Query().Get("sentinel_username")
		client.Sentinel.Password = parsed.Query().Get("sentinel_password")
		client.Sentinel.TLSConfig = client.TLSConfig
	}
	c := &Cache{ring: ring, prefix: func() string { return "" }, timeout: defaultTimeout, logger: slog.Default(), owner: lockMark + rand.Text()}
	for _, option := range options {
		option(c)
	}
	c.link = connect(client, c.timeout, c.logger)
	// One worker keeps this process's commands in order, so that a retry sees the answer that was just put.
	c.queue = batch.New(batch.Limits{Workers: 1, Batch: 512, Queued: 8192, Wait: c.timeout}, c.send)
	return c, nil
}

// Up reports whether Redis is in use just now.
func (c *Cache) Up() bool { return c.link.client() != nil }

// Close sends what is queued, and disconnects.
func (c *Cache) Close() {
	c.queue.Close()
	c.link.close()
}

// Enter implements idempotency.Cache, with one SET NX GET.
func (c *Cache) Enter(_ context.Context, id idempotency.Digest) idempotency.Visit {
	if !c.Up() {
		return idempotency.Visit{}
	}
	// The name is fixed here, so that an answer from before a change of prefix never lands under the new one.
	name := "idempotency:" + c.prefix() + ":" + id.String()
	token := c.owner + strconv.FormatUint(c.locks.Add(1), 36)
	found, _ := c.queue.Do(context.Background(), command{verb: lock, name: name, value: token})
	if answer := c.open(name, found); answer != nil {
		return idempotency.Visit{Answer: answer}
	}
	if found == "" {
		c.holders.Add(1)
	}
	return idempotency.Visit{Busy: strings.HasPrefix(found, lockMark), Leave: func(answer *idempotency.Record) {
		if found == "" {
			c.holders.Add(-1)
		}
		// A command that finds the queue full is dropped: the store has the answer, and the lock runs out.
		if answer != nil && len(answer.Response.Body) <= maxAnswer {
			_ = c.queue.Send(command{verb: put, name: name, value: c.seal(name, answer), expires: answer.Expires})
		} else if found == "" {
			_ = c.queue.Send(command{verb: unlock, name: name, value: token})
		}
	}}
}

// The sealed form of an answer: fingerprint, owner, expiry, response.
const (
	ownerAt    = 16
	expiresAt  = 32
	responseAt = 40
)

func (c *Cache) seal(name string, answer *idempotency.Record) string {
	marked := append(make([]byte, 0, len(answer.Response.Body)+192), answerMark...)
	return rueidis.BinaryString(c.ring.AppendSealed(marked, []byte(name), func(plain []byte) []byte {
		plain = append(append(plain, answer.Fingerprint[:]...), answer.Owner[:]...)
		plain = binary.BigEndian.AppendUint64(plain, uint64(answer.Expires.UnixMilli()))
		plain, _ = answer.Response.AppendBinary(plain)
		return plain
	}))
}

// open returns nil for anything but a live answer that was sealed under this name.
func (c *Cache) open(name, value string) *idempotency.Record {
	sealed, isAnswer := strings.CutPrefix(value, answerMark)
	if !isAnswer {
		return nil
	}
	plain, err := c.ring.Open([]byte(sealed), []byte(name))
	if err != nil || len(plain) < responseAt {
		return nil
	}
	answer := &idempotency.Record{
		State: idempotency.Answered, Fingerprint: idempotency.Digest(plain), Owner: [16]byte(plain[ownerAt:]),
		Expires: time.UnixMilli(int64(binary.BigEndian.Uint64(plain[expiresAt:]))),
	}
	// Redis counts the time to live from when it runs the command, which after a hang is too late.
	if !time.Now().Before(answer.Expires) || answer.Response.UnmarshalBinary(plain[responseAt:]) != nil {
		return nil
	}
	return answer
}

type verb uint8

const (
	lock verb = iota
	unlock
	put
)

type command struct {
	verb        verb
	name, value string
	expires     time.Time
}

func (c command) build(b rueidis.Builder) rueidis.Completed {
	switch c.verb {
	case lock:
		return b.Set().Key(c.name).Value(c.value).Nx().Get().Px(lockLife).Build()
	case unlock:
		return b.Eval().Script(unlockScript).Numkeys(1).Key(c.name).Arg(c.value).Build()
	default:
		return b.Set().Key(c.name).Value(c.value).Px(max(time.Until(c.expires), time.Millisecond)).Build()
	}
}

// send pipelines a batch. A lock's result is the value that was there before, and empty if Redis failed.
func (c *Cache) send(calls []*batch.Call[command, string]) {
	if c.holders.Load() >= crowd && len(calls) < crowd {
		time.Sleep(crowdPause)
	}
	client := c.link.client()
	if client == nil {
		return
	}
	commands := make([]rueidis.Completed, len(calls))
	for i, call := range calls {
		commands[i] = call.In.build(client.B())
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	for i, result := range client.DoMulti(ctx, commands...) {
		switch err := result.Error(); {
		case err == nil && calls[i].In.verb == lock:
			calls[i].Out, _ = result.ToString()
		case err != nil && !rueidis.IsRedisNil(err):
			c.link.fail(err)
		}
	}
}
