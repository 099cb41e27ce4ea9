package dynamostore

import (
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/semel/semel/idempotency"
)

// An item's attributes. None is a reserved word, so expressions name them directly. An open claim has lease_until
// and an answer has expires_at, never both.
const (
	attrID          = "id"
	attrFingerprint = "fingerprint"
	attrHolder      = "holder"
	attrLeaseUntil  = "lease_until" // Unix milliseconds.
	attrResumable   = "resumable"
	attrExpiresAt   = "expires_at" // Unix seconds, as time to live needs.
	attrSealed      = "sealed"     // The answer; on an open claim, the request's description.
)

// item is a DynamoDB item, or the values of an expression. Its getters return zero for what is missing.
type item map[string]types.AttributeValue

func hexValue(bytes [16]byte) types.AttributeValue {
	return &types.AttributeValueMemberS{Value: idempotency.Digest(bytes).String()}
}

func numberValue(n int64) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)}
}

func boolValue(b bool) types.AttributeValue { return &types.AttributeValueMemberBOOL{Value: b} }

func bytesValue(b []byte) types.AttributeValue { return &types.AttributeValueMemberB{Value: b} }

func keyOf(id idempotency.Digest) item { return item{attrID: hexValue(id)} }

func (i item) digest(name string) (digest idempotency.Digest, err error) {
	text, ok := i[name].(*types.AttributeValueMemberS)
	if !ok {
		return digest, fmt.Errorf("an item has no %s, so the table holds something other than idempotency keys", name)
	}
	return digest, digest.UnmarshalText([]byte(text.Value))
}

func (i item) number(name string) (n int64) {
	if value, ok := i[name].(*types.AttributeValueMemberN); ok {
		n, _ = strconv.ParseInt(value.Value, 10, 64)
	}
	return n
}

func (i item) leaseUntil() time.Time { return time.UnixMilli(i.number(attrLeaseUntil)) }

func (i item) resumable() bool {
	value, ok := i[attrResumable].(*types.AttributeValueMemberBOOL)
	return ok && value.Value
}

func (i item) sealed() []byte {
	if value, ok := i[attrSealed].(*types.AttributeValueMemberB); ok {
		return value.Value
	}
	return nil
}
