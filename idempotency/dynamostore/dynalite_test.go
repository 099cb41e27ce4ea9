//go:build integration

package dynamostore_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/dynamostore"
	"github.com/semel/semel/idempotency/rediscache"
	"github.com/semel/semel/idempotency/storetest"
	"github.com/semel/semel/internal/testdynamo"
	"github.com/semel/semel/internal/testredis"
)

func newTable(t *testing.T) (endpoint string) {
	endpoint = testdynamo.Start(t)
	for range 2 {
		require.NoError(t, dynamostore.CreateTable(t.Context(), connect(endpoint), "keys"))
	}
	return endpoint
}

// through puts a handler between a client and the table. The handler is given the way on.
func through(t *testing.T, endpoint string, handle func(w http.ResponseWriter, r *http.Request, table http.Handler)) *dynamodb.Client {
	target, err := url.Parse(endpoint)
	require.NoError(t, err)
	table := httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, table) }))
	t.Cleanup(server.Close)
	return connect(server.URL)
}

// region makes the table look like a strongly consistent global one, in which every fifth write meets a conflict.
func region(t *testing.T, endpoint string) *dynamodb.Client {
	var writes atomic.Int64
	return through(t, endpoint, func(w http.ResponseWriter, r *http.Request, table http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		switch operation(r) {
		case "DescribeTable":
			_, _ = fmt.Fprintf(w, `{"Table":{%s}}`, strong)
			return
		case "PutItem", "UpdateItem", "DeleteItem":
			if writes.Add(1)%5 == 0 {
				refuse(w, "ReplicatedWriteConflictException")
				return
			}
		default:
			assert.Contains(t, string(body), `"ConsistentRead":true`)
		}
		table.ServeHTTP(w, r)
	})
}

func TestSuiteOnDynalite(t *testing.T) {
	endpoint := newTable(t)
	storetest.Run(t, func(t *testing.T) storetest.Node {
		store, err := open(t, connect(endpoint))
		require.NoError(t, err)
		return storetest.Node{Store: store}
	})
}

func TestSuiteAcrossRegionsBehindRedis(t *testing.T) {
	endpoint := newTable(t)
	storetest.Run(t, func(t *testing.T) storetest.Node {
		store, err := open(t, region(t, endpoint))
		require.NoError(t, err)
		cache, err := rediscache.New(testredis.Start(t).URL(), ring)
		require.NoError(t, err)
		t.Cleanup(cache.Close)
		return storetest.Node{Store: store, Cache: cache}
	})
}

func TestWriteThatTheSDKResendsDoesNotLoseToItself(t *testing.T) {
	var writes atomic.Int64
	store, err := open(t, through(t, newTable(t), func(w http.ResponseWriter, r *http.Request, table http.Handler) {
		if (operation(r) == "PutItem" || operation(r) == "UpdateItem") && writes.Add(1)%2 == 1 {
			table.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		table.ServeHTTP(w, r)
	}))
	require.NoError(t, err)
	lease := idempotency.Lease{Owner: [16]byte{1}, Retention: time.Hour}
	won, err := store.Acquire(t.Context(), lease)
	require.NoError(t, err)
	require.True(t, won)
	require.NoError(t, store.Complete(t.Context(), lease, idempotency.Response{Status: http.StatusOK}))
	require.EqualValues(t, 4, writes.Load())
}

func TestTableWithoutTimeToLiveIsSweptOfExpiredAnswersOnly(t *testing.T) {
	client := region(t, newTable(t))
	store, err := open(t, client, dynamostore.WithSweepEvery(50*time.Millisecond))
	require.NoError(t, err)
	for i, retention := range []time.Duration{0, time.Hour, time.Millisecond, time.Millisecond} {
		lease := idempotency.Lease{ID: idempotency.Digest{byte(i)}, Retention: retention}
		_, err := store.Acquire(t.Context(), lease)
		require.NoError(t, err)
		if retention > 0 {
			require.NoError(t, store.Complete(t.Context(), lease, idempotency.Response{Status: http.StatusOK}))
		}
	}
	require.Eventually(t, func() bool {
		left, err := client.Scan(t.Context(), &dynamodb.ScanInput{TableName: aws.String("keys"), ConsistentRead: aws.Bool(true)})
		return err == nil && left.Count == 2
	}, time.Minute, 50*time.Millisecond)
	for i, state := range []idempotency.State{idempotency.Unresolved, idempotency.Answered} {
		record, err := store.Get(t.Context(), idempotency.Digest{byte(i)})
		require.NoError(t, err)
		require.Equal(t, state, record.State)
	}
}
