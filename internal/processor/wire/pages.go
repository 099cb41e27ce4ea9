package wire

import (
	"context"
	"encoding/csv"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"time"

	"github.com/semel/semel/internal/backoff"
)

// readAttempts lets a long listing outlast a busy account's limits, or a passing failure.
const readAttempts = 5

// Read gets one page of a listing. Unlike a payment's call, it waits and tries again.
func Read[Page any](ctx context.Context, c *Client, path string, query url.Values) (Page, error) {
	var none Page
	for attempt := 1; ; attempt++ {
		reply := c.Get(ctx, path, query)
		if page, read := Decode[Page](reply); read && reply.OK() {
			return page, nil
		}
		passing := reply.Status == 0 || reply.Status == http.StatusTooManyRequests || reply.Status >= http.StatusInternalServerError
		if !passing || attempt == readAttempts {
			return none, reply.Err("")
		}
		if !backoff.Sleep(ctx, max(reply.Undecided("").RetryAfter, time.Duration(attempt)*100*time.Millisecond)) {
			return none, ctx.Err()
		}
	}
}

// Pages yields the items of each page, from the cursor "" until fetch returns that as the next one.
func Pages[Item any](fetch func(cursor string) (items []Item, next string, err error)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for cursor := ""; ; {
			items, next, err := fetch(cursor)
			if err == nil && next != "" && next == cursor {
				err = errors.New("the processor gave the same page twice")
			}
			if err != nil {
				var none Item
				yield(none, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if cursor = next; cursor == "" {
				return
			}
		}
	}
}

// Convert yields what convert makes of each item and keeps. It ends at the first error.
func Convert[In, Out any](items iter.Seq2[In, error], convert func(In) (out Out, keep bool, err error)) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		for item, err := range items {
			var out Out
			keep := false
			if err == nil {
				out, keep, err = convert(item)
			}
			if (keep || err != nil) && !yield(out, err) || err != nil {
				return
			}
		}
	}
}

// WriteCSV writes a header and rows, or nothing if there are no rows.
func WriteCSV(w io.Writer, header []string, rows iter.Seq2[[]string, error]) error {
	file := csv.NewWriter(w)
	for row, err := range rows {
		if err == nil && header != nil {
			header, err = nil, file.Write(header)
		}
		if err == nil {
			err = file.Write(row)
		}
		if err != nil {
			return err
		}
	}
	file.Flush()
	return file.Error()
}
