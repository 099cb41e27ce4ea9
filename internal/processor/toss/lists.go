package toss

import (
	"context"
	"io"
	"iter"
	"net/url"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

const (
	pageSize = 1000
	// localTime is how Toss takes a time, which it reads in Seoul.
	localTime = "2006-01-02T15:04:05"
)

type transaction struct {
	TransactionKey string    `json:"transactionKey"`
	PaymentKey     string    `json:"paymentKey"`
	OrderID        string    `json:"orderId"`
	At             time.Time `json:"transactionAt"`
	Status         string    `json:"status"`
}

// Payments fetches each payment that has a transaction of its own in the period: the list does not give its state.
func (a *adapter) Payments(ctx context.Context, from, to time.Time) iter.Seq2[processor.Listed, error] {
	transactions := wire.Pages(func(after string) ([]transaction, string, error) {
		query := url.Values{
			"startDate": {from.In(seoul).Format(localTime)}, "endDate": {to.In(seoul).Format(localTime)}, "limit": {strconv.Itoa(pageSize)},
		}
		if after != "" {
			query.Set("startingAfter", after)
		}
		page, err := wire.Read[[]transaction](ctx, a.Client, "/v1/transactions", query)
		if len(page) < pageSize {
			return page, "", err
		}
		return page, page[len(page)-1].TransactionKey, nil
	})
	seen := map[string]bool{}
	return wire.Convert(transactions, func(t transaction) (processor.Listed, bool, error) {
		if wire.Reference(t.OrderID) == "" || seen[t.PaymentKey] || t.Status != "DONE" && t.Status != "WAITING_FOR_DEPOSIT" {
			return processor.Listed{}, false, nil
		}
		seen[t.PaymentKey] = true
		found, err := wire.Read[tossPayment](ctx, a.Client, paymentPath(t.PaymentKey), nil)
		return processor.Listed{CreatedAt: t.At, Evidence: found.evidence()}, true, err
	})
}

// Settlements covers whole days of sale, in Seoul.
func (a *adapter) Settlements(ctx context.Context, from, to time.Time, w io.Writer) error {
	for number := 1; ; number++ {
		page, err := wire.Read[[]jsontext.Value](ctx, a.Client, "/v1/settlements", url.Values{
			"startDate": {from.In(seoul).Format(time.DateOnly)}, "endDate": {to.Add(-1).In(seoul).Format(time.DateOnly)},
			"dateType": {"soldDate"}, "page": {strconv.Itoa(number)}, "size": {strconv.Itoa(pageSize)},
		})
		if err == nil && len(page) > 0 {
			_, err = w.Write(append(wire.JSON(page), '\n'))
		}
		if err != nil || len(page) < pageSize {
			return err
		}
	}
}
