package square

import (
	"cmp"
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

const (
	// listLag is well above the seconds by which Square's list trails, and our clock may differ from Square's.
	listLag = time.Minute
	// usualSkew is how far before a request its payment is looked for first.
	usualSkew = 2 * time.Second
	// searchMax bounds the payments read in search of one reference.
	searchMax = 1000
	// refundsMax bounds the refunds fetched in one look-up, each of which is a request.
	refundsMax = 20
)

func (a *adapter) LookUp(ctx context.Context, call *payment.Call) payment.Outcome {
	ctx, cancel := a.Bound(ctx)
	defer cancel()
	switch {
	case call.Kind == payment.Refund && call.ID != "":
		return a.fetchRefund(ctx, call.ID)
	case wire.Untried(call):
		return wire.NotFound("the buyer has given no token")
	case call.ProcessorReference == "":
		outcome, _ := a.search(ctx, call, url.Values{"total": {strconv.FormatInt(cmp.Or(call.Opening, call).Money.Amount, 10)}})
		return outcome
	}
	found, outcome := a.fetch(ctx, call.ProcessorReference)
	for _, id := range found.RefundIDs[max(0, len(found.RefundIDs)-refundsMax):] {
		refund := a.fetchRefund(ctx, id)
		if refund.Verdict != payment.Answered && call.Kind == payment.Refund {
			return refund
		}
		outcome.Evidence.Facts = append(outcome.Evidence.Facts, refund.Evidence.Facts...)
	}
	return outcome
}

func (a *adapter) fetch(ctx context.Context, id string) (squarePayment, payment.Outcome) {
	reply := a.Get(ctx, paymentPath(id), nil)
	if found := read(reply).Payment; reply.OK() && found.ID != "" {
		return found, wire.Answered(found.evidence())
	}
	return squarePayment{}, missing(reply)
}

func (a *adapter) fetchRefund(ctx context.Context, id string) payment.Outcome {
	reply := a.Get(ctx, "/v2/refunds/"+url.PathEscape(id), nil)
	if found := read(reply).Refund; reply.OK() && found.ID != "" {
		return wire.Answered(found.evidence())
	}
	return missing(reply)
}

func missing(reply wire.Reply) payment.Outcome {
	code := read(reply).problem().Code
	if code == "NOT_FOUND" {
		return wire.NotFound(code)
	}
	return reply.Undecided(code)
}

// search reads the payments made since the call's was, as Square cannot filter by reference, and then those of the
// minute before. It reports whether it read them all. A busy shop has more than it can read, so the likeliest come
// first, and narrow may leave out others.
func (a *adapter) search(ctx context.Context, call *payment.Call, narrow url.Values) (outcome payment.Outcome, complete bool) {
	opening := cmp.Or(call.Opening, call)
	location := cmp.Or(wire.ObjectOf(opening.Instrument.Options).Text("location_id"), a.location)
	likely, count := opening.Since.Add(-usualSkew), 0
	for _, filter := range []url.Values{period(likely, time.Time{}, location), period(opening.Since.Add(-listLag), likely, location)} {
		maps.Copy(filter, narrow)
		for found, err := range a.payments(ctx, filter) {
			switch count++; {
			case err != nil:
				return payment.Outcome{Note: err.Error()}, false
			case found.ReferenceID == call.Reference:
				return wire.Answered(found.evidence()), true
			case count == searchMax:
				return wire.NotFound("too many payments to search"), false
			}
		}
	}
	return wire.NotFound("Square lists no payment with this reference"), true
}

func period(from, to time.Time, location string) url.Values {
	query := url.Values{"begin_time": {from.UTC().Format(time.RFC3339Nano)}, "sort_order": {"ASC"}}
	if !to.IsZero() {
		query.Set("end_time", to.UTC().Format(time.RFC3339Nano))
	}
	if location != "" {
		query.Set("location_id", location)
	}
	return query
}

// list yields the items that pick finds in each page.
func list[Item any](ctx context.Context, a *adapter, path string, filter url.Values, pick func(*body) []Item) iter.Seq2[Item, error] {
	return wire.Pages(func(cursor string) ([]Item, string, error) {
		query := url.Values{"limit": {"100"}}
		maps.Copy(query, filter)
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		page, err := wire.Read[body](ctx, a.Client, path, query)
		return pick(&page), page.Cursor, err
	})
}

func (a *adapter) payments(ctx context.Context, filter url.Values) iter.Seq2[squarePayment, error] {
	return list(ctx, a, "/v2/payments", filter, func(page *body) []squarePayment { return page.Payments })
}

func (a *adapter) Payments(ctx context.Context, from, to time.Time) iter.Seq2[processor.Listed, error] {
	return wire.Convert(a.payments(ctx, period(from, to, a.location)), func(found squarePayment) (processor.Listed, bool, error) {
		listed := processor.Listed{CreatedAt: found.CreatedAt, Evidence: found.evidence(), Refunded: found.Refunded.Amount}
		return listed, wire.Reference(found.ReferenceID) != "", nil
	})
}
