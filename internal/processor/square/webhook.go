package square

import (
	"encoding/base64"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

func (a *adapter) ParseWebhook(header http.Header, content []byte, _ time.Time) ([]processor.Notice, error) {
	signature, err := base64.StdEncoding.DecodeString(header.Get("X-Square-Hmacsha256-Signature"))
	if err != nil || !wire.Signed([]byte(a.webhookSecret), signature, a.webhookURL, content) {
		return nil, processor.ErrUnverified
	}
	var event struct {
		ID   string `json:"event_id"`
		Type string `json:"type"`
		Data struct {
			Object jsontext.Value `json:"object"`
		} `json:"data"`
	}
	if err := json.Unmarshal(content, &event); err != nil {
		return nil, err
	}
	subject, _, _ := strings.Cut(event.Type, ".")
	if subject != "payment" && subject != "refund" && subject != "dispute" {
		return nil, nil
	}
	var object body
	if err := json.Unmarshal(event.Data.Object, &object); err != nil {
		return nil, err
	}
	var evidence payment.Evidence
	switch {
	case subject == "refund":
		evidence = object.Refund.evidence()
	case subject == "dispute":
		evidence = object.Dispute.evidence()
	case wire.Reference(object.Payment.ReferenceID) != "":
		evidence = object.Payment.evidence()
	}
	if len(evidence.Facts) == 0 || evidence.ProcessorReference == "" {
		return nil, nil
	}
	return []processor.Notice{{ID: event.ID, Evidence: evidence}}, nil
}
