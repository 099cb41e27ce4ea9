package adyen

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

// item is one event. Only its reason is used without being signed, and that decides nothing.
type item struct {
	PSPReference      string `json:"pspReference"`
	OriginalReference string `json:"originalReference"`
	MerchantAccount   string `json:"merchantAccountCode"`
	// MerchantReference is the modification's reference where that had one, and else the payment's.
	MerchantReference string `json:"merchantReference"`
	Amount            amount `json:"amount"`
	EventCode         string `json:"eventCode"`
	Success           string `json:"success"`
	Reason            string `json:"reason"`
	AdditionalData    struct {
		Signature string `json:"hmacSignature"`
	} `json:"additionalData"`
}

func (i *item) signedBy(key []byte) bool {
	signature, err := base64.StdEncoding.DecodeString(i.AdditionalData.Signature)
	return err == nil && wire.Signed(key, signature, strings.Join([]string{
		i.PSPReference, i.OriginalReference, i.MerchantAccount, i.MerchantReference,
		strconv.FormatInt(i.Amount.Value, 10), i.Amount.Currency, i.EventCode, i.Success,
	}, ":"), nil)
}

// meanings gives each event's fact when it says success, and when it does not. A failed technical cancel says only
// that nothing was found.
var meanings = map[string]struct{ succeeded, failed payment.FactKind }{
	"AUTHORISATION":     {payment.FactAuthorized, payment.FactDeclined},
	"OFFER_CLOSED":      {succeeded: payment.FactDeclined},
	"CAPTURE":           {payment.FactCaptured, payment.FactCaptureFailed},
	"CAPTURE_FAILED":    {succeeded: payment.FactCaptureFailed},
	"CANCELLATION":      {payment.FactVoided, payment.FactVoidFailed},
	"TECHNICAL_CANCEL":  {succeeded: payment.FactVoided},
	"EXPIRE":            {succeeded: payment.FactVoided},
	"REFUND":            {payment.FactRefunded, payment.FactRefundFailed},
	"REFUND_FAILED":     {succeeded: payment.FactRefundFailed},
	"REFUNDED_REVERSED": {succeeded: payment.FactRefundFailed},

	"CHARGEBACK":                   {succeeded: payment.FactDisputeOpened},
	"CHARGEBACK_REVERSED":          {succeeded: payment.FactDisputeWon},
	"PREARBITRATION_WON":           {succeeded: payment.FactDisputeWon},
	"SECOND_CHARGEBACK":            {succeeded: payment.FactDisputeLost},
	"PREARBITRATION_LOST":          {succeeded: payment.FactDisputeLost},
	"SCHEME_ARBITRATION_LOST":      {succeeded: payment.FactDisputeLost},
	"DISPUTE_DEFENSE_PERIOD_ENDED": {succeeded: payment.FactDisputeLost},
}

func (i *item) evidence() payment.Evidence {
	fact := payment.Fact{Kind: meanings[i.EventCode].failed, ID: i.PSPReference, Money: i.Amount.money(), Operation: wire.Operation(i.MerchantReference)}
	if i.Success == "true" {
		fact.Kind = meanings[i.EventCode].succeeded
	}
	evidence := payment.Evidence{Reference: wire.Reference(i.MerchantReference), ProcessorReference: i.OriginalReference}
	switch fact.Kind {
	case "":
		return payment.Evidence{}
	case payment.FactAuthorized:
		fact.Captures = true
	case payment.FactDeclined, payment.FactCaptureFailed, payment.FactVoidFailed, payment.FactRefundFailed:
		fact.Failure = failure(i.Reason)
	}
	switch {
	case i.EventCode == "AUTHORISATION" && evidence.Reference == "":
		return payment.Evidence{}
	case i.EventCode == "AUTHORISATION":
		evidence.ProcessorReference = i.PSPReference
	case evidence.Reference == "":
		evidence.ProcessorReference = cmp.Or(i.OriginalReference, i.PSPReference)
	}
	if i.EventCode == "CAPTURE" && i.Success != "true" {
		fact.Money.Amount = 0 // A refused capture takes nothing back.
	}
	evidence.Facts = []payment.Fact{fact}
	return evidence
}

func (a *adapter) ParseWebhook(_ http.Header, body []byte, _ time.Time) ([]processor.Notice, error) {
	var delivery struct {
		Items []struct {
			Item item `json:"NotificationRequestItem"`
		} `json:"notificationItems"`
	}
	if json.Unmarshal(body, &delivery) != nil || len(delivery.Items) == 0 {
		return nil, processor.ErrUnverified
	}
	var notices []processor.Notice
	for _, wrapped := range delivery.Items {
		event := &wrapped.Item
		if !event.signedBy(a.hmacKey) {
			return nil, processor.ErrUnverified
		}
		if evidence := event.evidence(); len(evidence.Facts) > 0 && event.MerchantAccount == a.merchantAccount {
			notices = append(notices, processor.Notice{ID: event.EventCode + ":" + event.PSPReference + ":" + event.Success, Evidence: evidence})
		}
	}
	return notices, nil
}
