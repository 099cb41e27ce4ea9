package dynamostore

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/backoff"
)

// sweepers is how many deletes are in flight. At 100 ms each between regions, that is some 600 keys a second.
const sweepers = 64

func lapsed() filter {
	return filter{"lease_until <= :now", item{":now": numberValue(time.Now().UnixMilli())}}
}

// Stuck implements idempotency.Store. It scans the whole table.
func (s *Store) Stuck(ctx context.Context) iter.Seq2[idempotency.Stuck, error] {
	return func(yield func(idempotency.Stuck, error) bool) {
		for found, err := range s.scan(ctx, lapsed(), "id, lease_until, resumable, sealed") {
			stuck := idempotency.Stuck{Since: found.leaseUntil(), Resumable: found.resumable()}
			if err == nil {
				stuck.ID, err = found.digest(attrID)
				stuck.Describe(s.ring, found.sealed())
			}
			if !yield(stuck, err) || err != nil {
				return
			}
		}
	}
}

// ReleaseStuck implements idempotency.Store.
func (s *Store) ReleaseStuck(ctx context.Context, id idempotency.Digest) (bool, error) {
	return s.delete(ctx, keyOf(id), lapsed())
}

// Sweep scans the table and deletes the items that have expired.
func (s *Store) Sweep(ctx context.Context) error {
	// Each delete checks again, since a new request may have taken the key since the scan.
	expired := filter{"expires_at <= :now", item{":now": numberValue(time.Now().Unix())}}
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(sweepers)
	for key, err := range s.scan(ctx, expired, attrID) {
		deletes.Go(func() error {
			if err == nil {
				_, err = s.delete(ctx, key, expired)
			}
			return err
		})
	}
	return deletes.Wait()
}

// keepSweeping waits a random time, so that processes take turns and one that restarts often still sweeps.
func (s *Store) keepSweeping(ctx context.Context) {
	for backoff.Sleep(ctx, rand.N(2*s.sweepEvery)) {
		if err := s.Sweep(ctx); err != nil && ctx.Err() == nil {
			s.logger.WarnContext(ctx, "idempotency: expired keys could not be swept", "error", err)
		}
	}
}

func (s *Store) scan(ctx context.Context, only filter, attributes string) iter.Seq2[item, error] {
	return func(yield func(item, error) bool) {
		pages := dynamodb.NewScanPaginator(s.client, &dynamodb.ScanInput{
			TableName: s.table, ConsistentRead: aws.Bool(true), ProjectionExpression: &attributes,
			FilterExpression: &only.expression, ExpressionAttributeValues: only.values,
		})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				yield(nil, fmt.Errorf("scanning the DynamoDB table %s: %w", *s.table, err))
				return
			}
			for _, found := range page.Items {
				if !yield(found, nil) {
					return
				}
			}
		}
	}
}
