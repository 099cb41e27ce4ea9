package rediscache

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

const (
	dialTimeout = time.Second
	firstRetry  = 100 * time.Millisecond
	slowRetry   = 2 * time.Second
	// A link that fails sooner than this is flapping, and its pauses go on growing.
	steadyAfter = 10 * time.Second
)

// link is the connection and its circuit breaker. Any failure drops the connection at once, and only a background
// probe finds out whether Redis is back, so no request waits on one that is known to be down.
type link struct {
	options rueidis.ClientOption
	timeout time.Duration
	logger  *slog.Logger

	current  atomic.Pointer[rueidis.Client]
	failures chan error
	stop     context.CancelFunc
	keeper   sync.WaitGroup
}

// connect waits for the first attempt, but no longer than a request would.
func connect(options rueidis.ClientOption, timeout time.Duration, logger *slog.Logger) *link {
	options.DisableCache, options.DisableRetry = true, true
	options.PipelineMultiplex = -1 // One connection to each server.
	options.Dialer.Timeout = cmp.Or(options.Dialer.Timeout, dialTimeout)
	options.ConnWriteTimeout = cmp.Or(options.ConnWriteTimeout, max(timeout, dialTimeout))
	options.Sentinel.Dialer = options.Dialer

	ctx, stop := context.WithCancel(context.Background())
	l := &link{options: options, timeout: timeout, logger: logger, failures: make(chan error, 1), stop: stop}
	tried := make(chan struct{})
	l.keeper.Go(func() { l.keep(ctx, sync.OnceFunc(func() { close(tried) })) })
	select {
	case <-tried:
	case <-time.After(timeout):
	}
	return l
}

// client is nil while Redis is bypassed.
func (l *link) client() rueidis.Client {
	if client := l.current.Load(); client != nil {
		return *client
	}
	return nil
}

func (l *link) fail(err error) {
	if l.current.Swap(nil) != nil {
		l.failures <- err
	}
}

func (l *link) close() {
	l.stop()
	l.keeper.Wait()
}

func (l *link) keep(ctx context.Context, tried func()) {
	down := false
	for pause := firstRetry; ; pause = min(2*pause, slowRetry) {
		client, err := l.dial(ctx)
		if err == nil {
			if down {
				l.logger.InfoContext(ctx, "idempotency: Redis is in use again")
			}
			down = false
			since := time.Now()
			l.current.Store(&client)
			tried()
			select {
			case err = <-l.failures:
			case <-ctx.Done():
				l.current.Store(nil)
			}
			client.Close()
			if time.Since(since) > steadyAfter {
				pause = firstRetry
			}
		}
		tried()
		if !down && ctx.Err() == nil {
			l.logger.WarnContext(ctx, "idempotency: Redis is bypassed until it answers", "error", err)
		}
		down = true
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// dial connects, and checks that the server is writable and new enough.
func (l *link) dial(ctx context.Context) (rueidis.Client, error) {
	client, err := rueidis.NewClient(l.options)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	probe := command{verb: lock, name: "idempotency:probe", value: lockMark}
	if err := client.Do(ctx, probe.build(client.B())).Error(); err != nil && !rueidis.IsRedisNil(err) {
		client.Close()
		return nil, fmt.Errorf("SET NX GET, which needs Redis 7: %w", err)
	}
	return client, nil
}
