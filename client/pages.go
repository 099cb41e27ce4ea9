package client

import (
	"context"
	"iter"
	"net/url"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

type page[T any] struct {
	Data    []T  `json:"data"`
	HasMore bool `json:"has_more"`
	// Next is set by a feed, whose filtered page can be empty though more follow.
	Next string `json:"next"`
}

// pages yields every item of a list, fetching each page as it is needed. An error ends it.
func pages[T any](ctx context.Context, c *Client, r route, cursor func(T) string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		req, err := r.request(nil)
		for err == nil {
			var got *page[T]
			if got, err = settle[page[T]](ctx, c, req); err != nil {
				break
			}
			for _, item := range got.Data {
				if !yield(item, nil) {
					return
				}
			}
			if got.Next == "" && len(got.Data) > 0 {
				got.Next = cursor(got.Data[len(got.Data)-1])
			}
			if !got.HasMore || got.Next == "" {
				return
			}
			req.query.Set("after", got.Next)
		}
		var none T
		yield(none, err)
	}
}

// queryValues spells each member of a query as JSON does, less the quotes. A list repeats its name, since an item may
// hold a comma.
func queryValues(query any) (url.Values, error) {
	var members map[string]jsontext.Value
	encoded, err := json.Marshal(query)
	if err == nil {
		err = json.Unmarshal(encoded, &members)
	}
	values := url.Values{}
	for name, member := range members {
		values[name] = queryTexts(member)
	}
	return values, err
}

func queryTexts(value jsontext.Value) (texts []string) {
	var text string
	switch {
	case json.Unmarshal(value, &text) == nil:
		return []string{text}
	case json.Unmarshal(value, &texts) == nil:
		return texts
	}
	return []string{string(value)}
}
