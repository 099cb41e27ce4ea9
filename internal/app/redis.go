package app

import (
	"context"
	"fmt"
	"strconv"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/rediscache"
	"github.com/semel/semel/internal/store"
)

// epochCache keeps Redis from replaying answers about rows that a restore or promotion has lost: its keys start
// with the epoch, and it is not used while the epoch is in doubt.
type epochCache struct {
	*rediscache.Cache
	store *store.Store
}

func (c epochCache) Enter(ctx context.Context, key idempotency.Digest) idempotency.Visit {
	if !c.store.KnowsEpoch() {
		return idempotency.Visit{}
	}
	return c.Cache.Enter(ctx, key)
}

func (a *App) connectRedis() error {
	if a.node.RedisURL == "" {
		return nil
	}
	prefix := func() string { return "semel:" + strconv.FormatInt(a.Store.Directory().Epoch.Number, 16) + ":" }
	cache, err := rediscache.New(a.node.RedisURL, a.Store.Ring, rediscache.WithPrefix(prefix))
	if err != nil {
		return fmt.Errorf("SEMEL_REDIS_URL: %w", err)
	}
	a.Cache, a.closers = epochCache{cache, a.Store}, append(a.closers, cache.Close)
	return nil
}
