package main

import (
	"context"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/redis/rueidis"
)

const (
	lockLifetime   = time.Minute
	answerLifetime = 24 * time.Hour
)

// textbook is the algorithm that most guides give: Redis GET and SETNX, insert the key, a transaction, the call,
// a transaction, Redis SET.
type textbook struct {
	*shop
	redis rueidis.Client
}

func startTextbook(_ context.Context, s settings, shop *shop) (takePayment, error) {
	options, err := rueidis.ParseURL(s.RedisURL)
	if err != nil {
		return nil, err
	}
	options.DisableCache, options.PipelineMultiplex = true, -1 // One connection makes the longest pipelines.
	redis, err := rueidis.NewClient(options)
	return textbook{shop, redis}.take, err
}

func (t textbook) take(ctx context.Context, o order) (answer, error) {
	var found answer
	cached, err := t.redis.Do(ctx, t.redis.B().Get().Key("answer:"+o.scopedKey()).Build()).AsBytes()
	if err == nil {
		err = json.Unmarshal(cached, &found)
	}
	if !rueidis.IsRedisNil(err) {
		return found, err
	}

	err = t.redis.Do(ctx, t.redis.B().Set().Key("lock:"+o.scopedKey()).Value("").Nx().Ex(lockLifetime).Build()).Error()
	if rueidis.IsRedisNil(err) {
		return found, errInFlight
	} else if err != nil {
		return found, err
	}

	if found, err = t.takeDurably(ctx, o); err != nil {
		return found, err
	}
	if cached, err = json.Marshal(found); err != nil {
		return found, err
	}
	keep := t.redis.B().Set().Key("answer:" + o.scopedKey()).Value(rueidis.BinaryString(cached)).Ex(answerLifetime)
	return found, t.redis.Do(ctx, keep.Build()).Error()
}

func (t textbook) takeDurably(ctx context.Context, o order) (answer, error) {
	claimed, err := t.pool.Exec(ctx, claimKey, o.claimArgs()...)
	if err != nil {
		return answer{}, err
	}
	if claimed.RowsAffected() == 0 {
		return t.stored(ctx, o)
	}
	if _, err := t.pool.Exec(ctx, insertPayment, o.paymentArgs()...); err != nil {
		return answer{}, err
	}
	return t.settle(ctx, o)
}
