package toss

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

// ParseWebhook believes nothing but which payment to look up: anybody could have sent the event.
func (a *adapter) ParseWebhook(_ http.Header, body []byte, _ time.Time) ([]processor.Notice, error) {
	if !a.takesWebhooks {
		return nil, processor.ErrUnverified
	}
	var event struct {
		// A deposit callback has no envelope.
		OrderID string `json:"orderId"`
		Data    struct {
			OrderID string `json:"orderId"`
		} `json:"data"`
	}
	if err := json.Unmarshal(body, &event); err != nil {
		return nil, err
	}
	reference := wire.Reference(cmp.Or(event.Data.OrderID, event.OrderID))
	if reference == "" {
		return nil, nil
	}
	sum := sha256.Sum256(body)
	return []processor.Notice{{ID: hex.EncodeToString(sum[:16]), Evidence: payment.Evidence{Reference: reference}, Hint: true}}, nil
}
