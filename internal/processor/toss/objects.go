package toss

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor/wire"
)

// amount is a JSON number of won, which Toss may spell with a point. Every amount that we allow is exact in it.
type amount float64

type tossPayment struct {
	PaymentKey         string    `json:"paymentKey"`
	OrderID            string    `json:"orderId"`
	Status             string    `json:"status"`
	Currency           string    `json:"currency"`
	TotalAmount        amount    `json:"totalAmount"`
	ApprovedAt         string    `json:"approvedAt"`
	LastTransactionKey string    `json:"lastTransactionKey"`
	VirtualAccount     *struct{} `json:"virtualAccount"`
	Failure            apiError  `json:"failure"`
	Cancels            []struct {
		TransactionKey string `json:"transactionKey"`
		Amount         amount `json:"cancelAmount"`
		Reason         string `json:"cancelReason"`
		Status         string `json:"cancelStatus"`
	} `json:"cancels"`
}

var seoul = time.FixedZone("KST", 9*60*60)

func readPayment(reply wire.Reply) (tossPayment, bool) {
	found, ok := wire.Decode[tossPayment](reply)
	return found, ok && reply.OK() && found.PaymentKey != ""
}

func (p *tossPayment) money(a amount) money.Money {
	return money.Money{Amount: int64(a), Currency: money.Currency(cmp.Or(p.Currency, won))}
}

func (p *tossPayment) evidence() payment.Evidence {
	return payment.Evidence{Reference: p.OrderID, ProcessorReference: p.PaymentKey, Facts: p.facts()}
}

func (p *tossPayment) facts() []payment.Fact {
	switch p.Status {
	case "WAITING_FOR_DEPOSIT":
		return []payment.Fact{{Kind: payment.FactPending}}
	case "ABORTED", "EXPIRED":
		return []payment.Fact{{Kind: payment.FactDeclined, Failure: &payment.Failure{
			Code: cmp.Or(p.Failure.Code, p.Status), Message: cmp.Or(p.Failure.Message, "The payment was not approved."),
		}}}
	case "DONE", "CANCELED", "PARTIAL_CANCELED":
	default:
		return nil
	}
	if p.Status == "CANCELED" && p.VirtualAccount != nil && p.ApprovedAt == "" {
		return []payment.Fact{{Kind: payment.FactVoided}}
	}
	facts := []payment.Fact{{Kind: payment.FactCaptured, Money: p.money(p.TotalAmount)}}
	if len(p.Cancels) == 0 {
		facts[0].ID = p.LastTransactionKey
	}
	for _, cancel := range p.Cancels {
		fact := payment.Fact{Kind: payment.FactRefundPending, ID: cancel.TransactionKey, Money: p.money(cancel.Amount), Operation: wire.Operation(cancel.Reason)}
		switch cancel.Status {
		case "DONE", "":
			fact.Kind = payment.FactRefunded
		case "ABORTED":
			fact.Kind, fact.Failure = payment.FactRefundFailed, &payment.Failure{Code: "ABORTED", Message: "Toss could not make the refund."}
		}
		facts = append(facts, fact)
	}
	return facts
}

type apiError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func readError(reply wire.Reply) apiError {
	problem, _ := wire.Decode[apiError](reply)
	return problem
}

// Toss's statuses do not say what happened (a decline is 403, a bank's timeout 400), so codes decide. One that is not
// listed here is unknown.
var (
	notExecutedCodes = []string{
		"UNAUTHORIZED_KEY", "INVALID_API_KEY", "INVALID_AUTHORIZE_AUTH", "INCORRECT_BASIC_AUTH_FORMAT", "FORBIDDEN_CONSECUTIVE_REQUEST",
	}
	declinedPrefixes = []string{"REJECT_", "EXCEED_MAX_", "INVALID_CARD_", "NOT_SUPPORTED_"}
	declinedCodes    = []string{
		"INVALID_REJECT_CARD", "INVALID_STOPPED_CARD", "INVALID_PASSWORD", "INVALID_ACCOUNT_INFO_RE_REGISTER", "BELOW_MINIMUM_AMOUNT",
		"NOT_ALLOWED_POINT_USE", "NOT_AVAILABLE_PAYMENT", "NOT_AVAILABLE_BANK", "RESTRICTED_TRANSFER_ACCOUNT", "FDS_ERROR",
	}
	refundDeclinedCodes = []string{"REFUND_REJECTED", "FORBIDDEN_BANK_REFUND_REQUEST"}
	rejectedPrefixes    = []string{"NOT_CANCELABLE_", "NOT_ALLOWED_PARTIAL_REFUND", "INVALID_REFUND_", "INVALID_BILL", "NOT_FOUND_"}
	rejectedCodes       = []string{
		"INVALID_REQUEST", "INVALID_REQUIRED_PARAM", "FORBIDDEN_REQUEST", "UNAPPROVED_ORDER_ID", "NOT_MATCHES_CUSTOMER_KEY",
		"ALREADY_CANCELED_PAYMENT", "ALREADY_REFUND_PAYMENT", "EXCEED_CANCEL_AMOUNT_DISCOUNT_AMOUNT",
	}
)

func listed(code string, codes, prefixes []string) bool {
	return slices.Contains(codes, code) || slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(code, prefix) })
}

func refusal(call *payment.Call, reply wire.Reply) payment.Outcome {
	problem := readError(reply)
	declined := listed(problem.Code, declinedCodes, declinedPrefixes)
	refused := declined || slices.Contains(refundDeclinedCodes, problem.Code)
	switch {
	case reply.Status < http.StatusBadRequest || reply.Status >= http.StatusInternalServerError:
	case slices.Contains(notExecutedCodes, problem.Code):
		return reply.NotExecuted(problem.Code)
	case declined && wire.Opens(call):
		return wire.Fact(payment.Fact{Kind: payment.FactDeclined, Failure: &payment.Failure{Code: problem.Code, Message: problem.Message}})
	case call.Kind == payment.Refund && refused:
		return wire.RefundDeclined(call, "", &payment.Failure{Code: problem.Code, Message: problem.Message})
	case refused || listed(problem.Code, rejectedCodes, rejectedPrefixes):
		return wire.Rejected(problem.Code, problem.Message)
	}
	return reply.Undecided(problem.Code)
}
