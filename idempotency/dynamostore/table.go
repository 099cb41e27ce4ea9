package dynamostore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

const createTimeout = 2 * time.Minute

// ErrEventuallyConsistent refuses a global table in which two regions could both win one claim.
var ErrEventuallyConsistent = errors.New("it is an eventually consistent global table, in which two regions can both run one request; " +
	"use a single-region table, or a global table created with multi-Region strong consistency")

// CreateTable makes an on-demand, single-region table, unless there is one of that name, and waits until it is ready.
// It leaves time to live off, so that the table can become a strongly consistent global one.
func CreateTable(ctx context.Context, client *dynamodb.Client, table string) error {
	_, err := client.CreateTable(ctx, &dynamodb.CreateTableInput{
		TableName:            &table,
		BillingMode:          types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: aws.String(attrID), KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: aws.String(attrID), AttributeType: types.ScalarAttributeTypeS}},
	})
	if _, exists := errors.AsType[*types.ResourceInUseException](err); err == nil || exists {
		waiter := dynamodb.NewTableExistsWaiter(client, func(o *dynamodb.TableExistsWaiterOptions) { o.MinDelay = time.Second })
		err = waiter.Wait(ctx, &dynamodb.DescribeTableInput{TableName: &table}, createTimeout)
	}
	if err != nil {
		return fmt.Errorf("creating the DynamoDB table %s: %w", table, err)
	}
	return nil
}

// inspect refuses a table that would break a promise, and reports whether DynamoDB deletes its expired items.
func inspect(ctx context.Context, client *dynamodb.Client, name string) (expiresItself bool, err error) {
	described, err := client.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: &name})
	if err != nil {
		return false, err
	}
	table := described.Table
	if !keyedByID(table) {
		return false, fmt.Errorf("its key must be a string partition key named %q, with no sort key", attrID)
	}
	if table.MultiRegionConsistency == types.MultiRegionConsistencyStrong {
		return false, nil // Such a table has no time to live.
	}
	// The first version of global tables lists no replicas here.
	if len(table.Replicas) > 0 || aws.ToString(table.GlobalTableVersion) == "2017.11.29" ||
		table.MultiRegionConsistency == types.MultiRegionConsistencyEventual {
		return false, ErrEventuallyConsistent
	}
	expiry, err := client.DescribeTimeToLive(ctx, &dynamodb.DescribeTimeToLiveInput{TableName: &name})
	if err != nil {
		return false, err
	}
	ttl := expiry.TimeToLiveDescription
	if ttl == nil || (ttl.TimeToLiveStatus != types.TimeToLiveStatusEnabled && ttl.TimeToLiveStatus != types.TimeToLiveStatusEnabling) {
		return false, nil
	}
	if attribute := aws.ToString(ttl.AttributeName); attribute != attrExpiresAt {
		return false, fmt.Errorf("its time to live must be off or on the attribute %q, not %q", attrExpiresAt, attribute)
	}
	return true, nil
}

func keyedByID(table *types.TableDescription) bool {
	if len(table.KeySchema) != 1 || aws.ToString(table.KeySchema[0].AttributeName) != attrID {
		return false
	}
	for _, attribute := range table.AttributeDefinitions {
		if aws.ToString(attribute.AttributeName) == attrID {
			return attribute.AttributeType == types.ScalarAttributeTypeS
		}
	}
	return false
}
