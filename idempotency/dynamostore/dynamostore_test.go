package dynamostore_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/dynamostore"
	"github.com/semel/semel/keyring"
)

var ring, _ = keyring.Parse(keyring.Generate())

func connect(endpoint string) *dynamodb.Client {
	return dynamodb.New(dynamodb.Options{
		Region: "us-east-1", BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	})
}

func open(t *testing.T, client *dynamodb.Client, options ...dynamostore.Option) (*dynamostore.Store, error) {
	store, err := dynamostore.Open(t.Context(), client, "keys", ring, options...)
	if err == nil {
		t.Cleanup(store.Close)
	}
	return store, err
}

func operation(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "DynamoDB_20120810.")
}

func refuse(w http.ResponseWriter, exception string) {
	w.WriteHeader(http.StatusBadRequest)
	_, _ = fmt.Fprintf(w, `{"__type":"com.amazonaws.dynamodb.v20120810#%s"}`, exception)
}

const (
	byID     = `"KeySchema":[{"AttributeName":"id","KeyType":"HASH"}],"AttributeDefinitions":[{"AttributeName":"id","AttributeType":"S"}]`
	replicas = byID + `,"GlobalTableVersion":"2019.11.21","Replicas":[{"RegionName":"us-east-2"},{"RegionName":"us-west-2"}]`
	strong   = replicas + `,"MultiRegionConsistency":"STRONG"`
)

// describing is a DynamoDB with such a table. With no time to live given, it refuses to be asked for one.
func describing(t *testing.T, table, ttl string, rest http.HandlerFunc) *dynamodb.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case operation(r) == "DescribeTable":
			_, _ = fmt.Fprintf(w, `{"Table":{%s}}`, table)
		case operation(r) != "DescribeTimeToLive":
			rest(w, r)
		case ttl == "":
			refuse(w, "ValidationException")
		default:
			_, _ = fmt.Fprintf(w, `{"TimeToLiveDescription":{"TimeToLiveStatus":"ENABLED","AttributeName":%q}}`, ttl)
		}
	}))
	t.Cleanup(server.Close)
	return connect(server.URL)
}

func TestUnsafeTablesAreRefusedAtStartUp(t *testing.T) {
	for _, c := range []struct{ table, ttl, refusal string }{
		{byID, "expires_at", ""},
		{strong, "", ""},
		{replicas, "expires_at", "eventually consistent"},
		{replicas + `,"MultiRegionConsistency":"EVENTUAL"`, "expires_at", "eventually consistent"},
		{byID + `,"GlobalTableVersion":"2017.11.29"`, "expires_at", "eventually consistent"},
		{byID, "lease_until", "time to live"},
		{strings.ReplaceAll(byID, `"id"`, `"pk"`), "expires_at", "partition key"},
		{strings.ReplaceAll(byID, `"S"`, `"N"`), "expires_at", "partition key"},
	} {
		if _, err := open(t, describing(t, c.table, c.ttl, nil)); c.refusal == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, c.refusal)
		}
	}
}

func TestConflictWithAnotherRegionIsRetriedAndNeverTakenForADuplicate(t *testing.T) {
	var conflicts atomic.Int32
	store, err := open(t, describing(t, strong, "", func(w http.ResponseWriter, _ *http.Request) {
		if conflicts.Add(-1) >= 0 {
			refuse(w, "ReplicatedWriteConflictException")
			return
		}
		_, _ = fmt.Fprint(w, "{}")
	}))
	require.NoError(t, err)
	conflicts.Store(3)
	won, err := store.Acquire(t.Context(), idempotency.Lease{})
	require.NoError(t, err)
	require.True(t, won)

	conflicts.Store(1000)
	_, err = store.Acquire(t.Context(), idempotency.Lease{})
	require.ErrorAs(t, err, new(*types.ReplicatedWriteConflictException))
}
