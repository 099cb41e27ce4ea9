package rediscache_test

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/rediscache"
	"github.com/semel/semel/idempotency/storetest"
	"github.com/semel/semel/internal/testredis"
	"github.com/semel/semel/keyring"
)

var ring, _ = keyring.Parse(keyring.Generate())

// patient keeps a busy machine from passing for an outage.
var patient = rediscache.WithTimeout(30 * time.Second)

func open(t *testing.T, url string, options ...rediscache.Option) *rediscache.Cache {
	t.Helper()
	cache, err := rediscache.New(url, ring, append(options, rediscache.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(t, err)
	t.Cleanup(cache.Close)
	return cache
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 10*time.Millisecond)
}

func runSuite(t *testing.T, url string) {
	store := new(idempotency.MemoryStore)
	storetest.Run(t, func(t *testing.T) storetest.Node {
		cache := open(t, url, patient)
		eventually(t, cache.Up)
		return storetest.Node{Store: store, Cache: cache}
	})
}

func TestSuite(t *testing.T) {
	t.Parallel()
	runSuite(t, testredis.Start(t).URL())
}

// service answers each key with the number of times that its handler has run for it.
type service struct {
	http.Handler
	fromCache atomic.Int64
}

func newService(t *testing.T, cache idempotency.Cache) *service {
	s := new(service)
	m, err := idempotency.New(idempotency.Config{
		Store: new(idempotency.MemoryStore), Cache: cache, Scope: func(*http.Request) (string, error) { return "caller", nil },
		Observe: func(_ *http.Request, seen idempotency.Observation) {
			if seen.Cached {
				s.fromCache.Add(1)
			}
		},
	})
	require.NoError(t, err)
	var runs sync.Map
	s.Handler = m.Leased(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		count, _ := runs.LoadOrStore(idempotency.ClaimFrom(r.Context()).Key, new(atomic.Int32))
		_, _ = fmt.Fprint(w, "secret run ", count.(*atomic.Int32).Add(1))
	}))
	return s
}

func (s *service) post(key, body string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	r.Header.Set(idempotency.HeaderKey, key)
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w
}

// load checks answers from several goroutines until the test ends, and returns a wait for more of them.
func (s *service) load(t *testing.T) (progress func()) {
	var rounds atomic.Int64
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for t.Context().Err() == nil {
				key := rand.Text()
				assert.Equal(t, "secret run 1", s.post(key, "100").Body.String())
				assert.Equal(t, http.StatusUnprocessableEntity, s.post(key, "999").Code)
				assert.Equal(t, "secret run 1", s.post(key, "100").Body.String())
				rounds.Add(1)
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	t.Cleanup(all.Wait)
	return func() {
		from := rounds.Load()
		eventually(t, func() bool { return rounds.Load() > from+20 })
	}
}

func (s *service) awaitCacheUse(t *testing.T) {
	t.Helper()
	from := s.fromCache.Load()
	eventually(t, func() bool { return s.fromCache.Load() > from+20 })
}

func TestAnswersStayRightWhileRedisIsStoppedHungOrFlushed(t *testing.T) {
	t.Parallel()
	redis := testredis.Start(t)
	redis.Stop()
	cache := open(t, redis.URL())
	s := newService(t, cache)
	progress := s.load(t)
	progress()

	redis.Restart()
	s.awaitCacheUse(t)
	redis.Flush()
	s.awaitCacheUse(t)

	thaw := redis.Freeze()
	eventually(t, func() bool { return !cache.Up() })
	progress()
	thaw()
	s.awaitCacheUse(t)

	redis.Stop()
	progress()
}

func TestStartsWhileRedisHangs(t *testing.T) {
	t.Parallel()
	redis := testredis.Start(t)
	thaw := redis.Freeze()
	s := newService(t, open(t, redis.URL()))
	s.load(t)()
	thaw()
	s.awaitCacheUse(t)
}

func answer(expires time.Time) *idempotency.Record {
	return &idempotency.Record{
		State: idempotency.Answered, Fingerprint: idempotency.Digest{1}, Owner: [16]byte{2}, Expires: time.UnixMilli(expires.UnixMilli()),
		Response: idempotency.Response{Status: http.StatusCreated, Header: http.Header{"Location": {"/a"}}, Body: []byte("secret")},
	}
}

func nameOf(id idempotency.Digest) string { return "idempotency::" + id.String() }

func TestAnswerIsEncryptedBoundToItsKeyAndExpiresWithItsRow(t *testing.T) {
	t.Parallel()
	redis := testredis.Start(t)
	cache := open(t, redis.URL(), patient)
	id, other, stored := idempotency.Digest{1}, idempotency.Digest{2}, answer(time.Now().Add(time.Hour))
	cache.Enter(t.Context(), id).Leave(stored)
	require.Equal(t, stored, cache.Enter(t.Context(), id).Answer)

	value, err := redis.Do("GET", nameOf(id)).ToString()
	require.NoError(t, err)
	require.NotContains(t, value, "secret")
	seconds, err := redis.Do("TTL", nameOf(id)).AsInt64()
	require.NoError(t, err)
	require.InDelta(t, 3300, seconds, 300)

	redis.Do("SET", nameOf(other), value)
	require.Nil(t, cache.Enter(t.Context(), other).Answer)
}

func TestAnswerIsNotServedPastItsExpiryEvenIfRedisKeepsIt(t *testing.T) {
	t.Parallel()
	redis := testredis.Start(t)
	cache := open(t, redis.URL(), patient)
	id := idempotency.Digest{1}
	cache.Enter(t.Context(), id).Leave(answer(time.Now().Add(time.Second)))
	cache.Enter(t.Context(), id)
	redis.Do("PERSIST", nameOf(id))
	eventually(t, func() bool { return cache.Enter(t.Context(), id).Answer == nil })
}

func TestAnswerDoesNotCrossAChangeOfPrefix(t *testing.T) {
	t.Parallel()
	epoch := "1"
	cache := open(t, testredis.Start(t).URL(), patient, rediscache.WithPrefix(func() string { return epoch }))
	visit := cache.Enter(t.Context(), idempotency.Digest{1})
	epoch = "2"
	visit.Leave(answer(time.Now().Add(time.Hour)))
	require.Nil(t, cache.Enter(t.Context(), idempotency.Digest{1}).Answer)
}

func TestSlowRequestCannotUnlockItsSuccessor(t *testing.T) {
	t.Parallel()
	redis := testredis.Start(t)
	cache := open(t, redis.URL(), patient)
	id := idempotency.Digest{1}
	slow := cache.Enter(t.Context(), id)
	redis.Flush()
	successor := cache.Enter(t.Context(), id)
	require.False(t, successor.Busy)

	slow.Leave(nil)
	require.True(t, cache.Enter(t.Context(), id).Busy)
	successor.Leave(nil)
	require.False(t, cache.Enter(t.Context(), id).Busy)
}

func TestLockOfADeadNodeBlocksNeitherARunNorAReplay(t *testing.T) {
	t.Parallel()
	redis := testredis.Start(t)
	s := newService(t, open(t, redis.URL(), patient))
	for range 2 {
		redis.Do("SET", nameOf(idempotency.KeyID("caller", http.MethodPost, "/", "k")), "Ldead")
		require.Equal(t, "secret run 1", s.post("k", "").Body.String())
	}
}

func TestBadURLIsRefusedWithoutQuotingItsPassword(t *testing.T) {
	for _, url := range []string{"redis://:hunter2@host:port", "http://:hunter2@host"} {
		_, err := rediscache.New(url, ring)
		require.ErrorContains(t, err, "Redis URL")
		require.NotContains(t, err.Error(), "hunter2")
	}
}
