package stripe

import (
	"context"
	"iter"
	"maps"
	"net/url"
	"strconv"
	"time"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

type listable interface{ cursor() string }

func (i intent) cursor() string  { return i.ID }
func (r refund) cursor() string  { return r.ID }
func (d dispute) cursor() string { return d.ID }

// list yields a list's objects, newest first.
func list[Item listable](ctx context.Context, a *adapter, path string, filter url.Values) iter.Seq2[Item, error] {
	return wire.Pages(func(after string) ([]Item, string, error) {
		query := maps.Clone(filter)
		query.Set("limit", "100")
		setDefault(query, "starting_after", after)
		page, err := wire.Read[struct {
			Data    []Item `json:"data"`
			HasMore bool   `json:"has_more"`
		}](ctx, a.Client, path, query)
		if !page.HasMore || len(page.Data) == 0 {
			return page.Data, "", err
		}
		return page.Data, page.Data[len(page.Data)-1].cursor(), nil
	})
}

// created covers [from, to) in Stripe's whole seconds.
func created(from, to time.Time) url.Values {
	return url.Values{
		"created[gte]": {strconv.FormatInt(from.Unix(), 10)},
		"created[lt]":  {strconv.FormatInt(to.Add(time.Second-1).Unix(), 10)},
	}
}

func (a *adapter) Payments(ctx context.Context, from, to time.Time) iter.Seq2[processor.Listed, error] {
	filter := created(from, to)
	filter.Set("expand[]", "data.latest_charge")
	return wire.Convert(list[intent](ctx, a, "/v1/payment_intents", filter), func(found intent) (processor.Listed, bool, error) {
		return processor.Listed{
			OrderID: found.Metadata[orderKey], CreatedAt: time.Unix(found.Created, 0).UTC(), Evidence: found.evidence(&payment.Call{}),
			Refunded: decimals.Ours(found.LatestCharge.Refunded, found.Currency).Amount, Disputed: found.LatestCharge.Disputed,
		}, wire.Reference(found.Metadata[referenceKey]) != "", nil
	})
}
