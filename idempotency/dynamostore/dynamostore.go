// Package dynamostore keeps idempotency keys in DynamoDB, with their answers encrypted. Each change is one
// conditional write and each read is strongly consistent, so it gives one winner across regions on a global table
// with multi-Region strong consistency. It refuses any other global table.
//
// DynamoDB has no clock to ask, so leases and retention go by the clocks of the processes. Skew moves those times,
// but cannot let two owners both store an answer.
package dynamostore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/keyring"
)

const (
	// maxSealed leaves room for the other attributes in an item's 400 KB.
	maxSealed = 399_000

	// A conflict lasts about one round trip between regions.
	conflictTries     = 8
	firstConflictWait = 20 * time.Millisecond
	lastConflictWait  = 500 * time.Millisecond

	defaultSweepEvery = 6 * time.Hour

	heldOpen = "holder = :me AND attribute_exists(lease_until)"
)

// Store is an idempotency.Store.
type Store struct {
	client     *dynamodb.Client
	table      *string
	ring       *keyring.Ring
	logger     *slog.Logger
	sweepEvery time.Duration

	stopSweeping context.CancelFunc
	sweeping     sync.WaitGroup
}

// Option changes a default of Open.
type Option func(*Store)

// WithLogger sets where failures to sweep are logged. The default is slog.Default().
func WithLogger(logger *slog.Logger) Option { return func(s *Store) { s.logger = logger } }

// WithSweepEvery sets how often, on average, a table without time to live is swept. The default is 6 hours, and
// zero leaves it to other processes. A sweep is billed as a read of the whole table.
func WithSweepEvery(interval time.Duration) Option { return func(s *Store) { s.sweepEvery = interval } }

// Open checks the table and returns a store on it. Unless the table's time to live does so, the store deletes
// expired items until Close.
func Open(ctx context.Context, client *dynamodb.Client, table string, ring *keyring.Ring, options ...Option) (*Store, error) {
	expiresItself, err := inspect(ctx, client, table)
	if err != nil {
		return nil, fmt.Errorf("cannot use the DynamoDB table %s: %w", table, err)
	}
	s := &Store{client: client, table: &table, ring: ring, logger: slog.Default(), sweepEvery: defaultSweepEvery}
	for _, option := range options {
		option(s)
	}
	ctx, s.stopSweeping = context.WithCancel(context.WithoutCancel(ctx))
	if !expiresItself && s.sweepEvery > 0 {
		s.sweeping.Go(func() { s.keepSweeping(ctx) })
	}
	return s, nil
}

// Close stops the sweeping.
func (s *Store) Close() {
	s.stopSweeping()
	s.sweeping.Wait()
}

// Get implements idempotency.Store.
func (s *Store) Get(ctx context.Context, id idempotency.Digest) (*idempotency.Record, error) {
	out, err := s.client.GetItem(ctx, &dynamodb.GetItemInput{TableName: s.table, Key: keyOf(id), ConsistentRead: aws.Bool(true)})
	if err != nil || len(out.Item) == 0 {
		return nil, err
	}
	found := item(out.Item)
	fingerprint, fingerprintErr := found.digest(attrFingerprint)
	holder, holderErr := found.digest(attrHolder)
	if err := errors.Join(fingerprintErr, holderErr); err != nil {
		return nil, err
	}
	record := &idempotency.Record{State: idempotency.Unresolved, Fingerprint: fingerprint, Owner: holder}
	switch {
	case found[attrExpiresAt] != nil:
		return s.withAnswer(id, record, found)
	case time.Now().Before(found.leaseUntil()):
		record.State = idempotency.Running
	case found.resumable():
		record.State = idempotency.Resumable
	}
	return record, nil
}

func (s *Store) withAnswer(id idempotency.Digest, record *idempotency.Record, found item) (*idempotency.Record, error) {
	record.State, record.Expires = idempotency.Answered, time.Unix(found.number(attrExpiresAt), 0)
	if !time.Now().Before(record.Expires) { // Time to live may take days to delete it.
		return nil, nil
	}
	if err := record.Response.Unseal(s.ring, id, found.sealed()); err != nil {
		return nil, err
	}
	return record, nil
}

// Acquire implements idempotency.Store.
func (s *Store) Acquire(ctx context.Context, lease idempotency.Lease) (bool, error) {
	return s.put(ctx, lease, "attribute_not_exists(id) OR expires_at <= :now", item{":now": numberValue(time.Now().Unix())})
}

// Resume implements idempotency.Store.
func (s *Store) Resume(ctx context.Context, lease idempotency.Lease, previous [16]byte) (bool, error) {
	return s.put(ctx, lease, "(holder = :previous AND resumable = :yes AND lease_until <= :now)",
		item{":previous": hexValue(previous), ":yes": boolValue(true), ":now": numberValue(time.Now().UnixMilli())})
}

// put writes an open claim. The SDK resends a write whose reply was lost, so finding this very claim also counts.
func (s *Store) put(ctx context.Context, lease idempotency.Lease, condition string, values item) (bool, error) {
	values[":me"] = hexValue(lease.Owner)
	input := &dynamodb.PutItemInput{
		TableName: s.table, ConditionExpression: aws.String(condition + " OR (" + heldOpen + ")"), ExpressionAttributeValues: values,
		Item: item{
			attrID: hexValue(lease.ID), attrFingerprint: hexValue(lease.Fingerprint), attrHolder: hexValue(lease.Owner),
			attrLeaseUntil: leaseEnd(lease), attrResumable: boolValue(lease.Resumable),
			attrSealed: bytesValue(s.ring.Seal([]byte(lease.Request), lease.ID[:])),
		},
	}
	return conditional(ctx, s.client.PutItem, input)
}

func leaseEnd(lease idempotency.Lease) types.AttributeValue {
	return numberValue(time.Now().Add(lease.Duration).UnixMilli())
}

// Renew implements idempotency.Store.
func (s *Store) Renew(ctx context.Context, lease idempotency.Lease) error {
	return s.update(ctx, lease, "SET lease_until = :until, resumable = :resumable",
		item{":until": leaseEnd(lease), ":resumable": boolValue(lease.Resumable)})
}

// Complete implements idempotency.Store.
func (s *Store) Complete(ctx context.Context, lease idempotency.Lease, response idempotency.Response) error {
	sealed := response.Seal(s.ring, lease.ID)
	if len(sealed) > maxSealed {
		return idempotency.ErrTooLarge
	}
	expiresAt := time.Now().Add(lease.Retention).Unix() + 1 // Rounded up, so that no cached copy outlives it.
	err := s.update(ctx, lease, "SET sealed = :sealed, expires_at = :expires REMOVE lease_until, resumable",
		item{":sealed": bytesValue(sealed), ":expires": numberValue(expiresAt)})
	if errors.Is(err, idempotency.ErrLeaseLost) {
		if record, getErr := s.Get(ctx, lease.ID); getErr != nil || (record != nil && record.Owner == lease.Owner) {
			return getErr
		}
	}
	return err
}

func (s *Store) update(ctx context.Context, lease idempotency.Lease, change string, values item) error {
	values[":me"] = hexValue(lease.Owner)
	held, err := conditional(ctx, s.client.UpdateItem, &dynamodb.UpdateItemInput{
		TableName: s.table, Key: keyOf(lease.ID),
		UpdateExpression: &change, ConditionExpression: aws.String(heldOpen), ExpressionAttributeValues: values,
	})
	if err == nil && !held {
		return idempotency.ErrLeaseLost
	}
	return err
}

// Release implements idempotency.Store.
func (s *Store) Release(ctx context.Context, lease idempotency.Lease) error {
	_, err := s.delete(ctx, keyOf(lease.ID), filter{heldOpen, item{":me": hexValue(lease.Owner)}})
	return err
}

// filter is a condition and its values.
type filter struct {
	expression string
	values     item
}

func (s *Store) delete(ctx context.Context, key item, only filter) (bool, error) {
	return conditional(ctx, s.client.DeleteItem, &dynamodb.DeleteItemInput{
		TableName: s.table, Key: key, ConditionExpression: &only.expression, ExpressionAttributeValues: only.values,
	})
}

// conditional makes a write and reports whether its condition held. A conflict with another region says nothing
// about the condition, so the write is tried again.
func conditional[In, Out any](
	ctx context.Context, write func(context.Context, In, ...func(*dynamodb.Options)) (Out, error), input In,
) (held bool, err error) {
	for tries := range conflictTries {
		_, err = write(ctx, input)
		if _, failed := errors.AsType[*types.ConditionalCheckFailedException](err); failed {
			return false, nil
		}
		if _, conflict := errors.AsType[*types.ReplicatedWriteConflictException](err); !conflict {
			break
		}
		if !backoff.Sleep(ctx, backoff.Delay(tries, firstConflictWait, lastConflictWait, rand.Uint64())) {
			return false, err
		}
	}
	return err == nil, err
}
