package stripe

import (
	"encoding/hex"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

// signaturesMax bounds the work of one delivery. Stripe sends one for each secret that is still active.
const signaturesMax = 8

func (a *adapter) verify(header string, body []byte, now time.Time) bool {
	var timestamp string
	var signatures []string
	for field := range strings.SplitSeq(header, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(field), "="); name {
		case "t":
			timestamp = value
		case "v1":
			signatures = append(signatures, value)
		}
	}
	for _, text := range signatures[:min(len(signatures), signaturesMax)] {
		signature, err := hex.DecodeString(text)
		if err == nil && wire.Fresh(timestamp, now) && wire.Signed([]byte(a.webhookSecret), signature, timestamp+".", body) {
			return true
		}
	}
	return false
}

func (a *adapter) ParseWebhook(header http.Header, body []byte, now time.Time) ([]processor.Notice, error) {
	if !a.verify(header.Get("Stripe-Signature"), body, now) {
		return nil, processor.ErrUnverified
	}
	var event struct {
		ID   string `json:"id"`
		Type string `json:"type"`
		Live bool   `json:"livemode"`
		Data struct {
			Object jsontext.Value `json:"object"`
		} `json:"data"`
	}
	if err := json.Unmarshal(body, &event); err != nil || event.Live != a.live {
		return nil, err
	}
	notice := processor.Notice{ID: event.ID}
	var err error
	switch object := event.Data.Object; {
	case strings.HasPrefix(event.Type, "payment_intent."):
		var found intent
		if err = json.Unmarshal(object, &found); wire.Reference(found.Metadata[referenceKey]) != "" {
			notice.Evidence = found.evidence(&payment.Call{})
		}
	case strings.HasPrefix(event.Type, "refund."), event.Type == "charge.refund.updated":
		notice.Evidence, err = evidenceOf[refund](object)
	case strings.HasPrefix(event.Type, "charge.dispute."):
		notice.Evidence, err = evidenceOf[dispute](object)
	case event.Type == "charge.refunded":
		// It does not list the refunds.
		var charge linked
		err = json.Unmarshal(object, &charge)
		notice.Evidence.ProcessorReference, notice.Hint = charge.PaymentIntent, true
	}
	if err != nil || notice.Evidence.ProcessorReference == "" || len(notice.Evidence.Facts) == 0 && !notice.Hint {
		return nil, err
	}
	return []processor.Notice{notice}, nil
}

func evidenceOf[Part part](object jsontext.Value) (payment.Evidence, error) {
	var found Part
	err := json.Unmarshal(object, &found)
	return found.evidence(), err
}
