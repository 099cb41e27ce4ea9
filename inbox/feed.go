package inbox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
)

// Feed is a merchant's GET /v1/events.
type Feed struct {
	// URL is Semel's address, such as http://127.0.0.1:8080.
	URL string
	// APIKey may be read-only.
	APIKey string
	// Types filters the events, such as "payment.captured" or "refund.*".
	Types []string
	// Name is what the cursor is kept under. A consumer of several merchants must give each feed its own.
	Name string
	// Client defaults to http.DefaultClient.
	Client *http.Client
}

// FeedError is a refusal that asking again cannot mend. Code cursor_expired means that the consumer has fallen
// behind Semel's retention.
type FeedError struct {
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
}

func (e *FeedError) Error() string {
	return fmt.Sprintf("inbox: the feed answered %d %s: %s", e.Status, e.Code, e.Detail)
}

// Follow handles a feed's events in order, from where the consumer last stopped or else from the oldest. It outlasts
// outages and failures of the handler, and returns when ctx ends or with a *FeedError.
func (i *Inbox) Follow(ctx context.Context, feed Feed) error {
	var page feedPage
	err := i.retry(ctx, func() error {
		return pgx.BeginFunc(ctx, i.db, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, `SELECT coalesce(max(position), '') FROM inbox.cursors WHERE consumer = $1 AND feed = $2`, i.consumer, feed.Name).Scan(&page.Next)
		})
	})
	for err == nil {
		after := page.Next
		err = i.retry(ctx, func() (err error) {
			page, err = feed.read(ctx, after)
			return err
		})
		for _, event := range page.Data {
			if err == nil {
				err = i.Insist(ctx, event)
			}
		}
		// A crash before this repeats the page, which changes nothing.
		if err == nil && page.Next != after {
			err = i.retry(ctx, func() error { return i.saveCursor(ctx, feed.Name, page.Next) })
		}
	}
	return err
}

func (i *Inbox) saveCursor(ctx context.Context, feed, position string) error {
	return pgx.BeginFunc(ctx, i.db, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO inbox.cursors VALUES ($1, $2, $3) ON CONFLICT (consumer, feed) DO UPDATE SET position = $3`, i.consumer, feed, position)
		return err
	})
}

type feedPage struct {
	Data []jsontext.Value `json:"data"`
	Next string           `json:"next"`
}

func (f Feed) read(ctx context.Context, after string) (page feedPage, err error) {
	// The wait is within the half minute after which some proxies give up.
	query := url.Values{"wait": {"25"}, "limit": {"200"}, "after": {after}}
	if len(f.Types) > 0 {
		query.Set("type", strings.Join(f.Types, ","))
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(f.URL, "/")+"/v1/events?"+query.Encode(), nil)
	if err != nil {
		return page, err
	}
	request.Header.Set("Authorization", "Bearer "+f.APIKey)
	response, err := cmp.Or(f.Client, http.DefaultClient).Do(request)
	if err != nil {
		return page, err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		err = json.UnmarshalRead(response.Body, &page)
		return page, err
	case status/100 == 4 && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout:
		refusal := &FeedError{Status: status}
		_ = json.UnmarshalRead(response.Body, refusal) // A proxy's page says no more than its status.
		return page, refusal
	}
	return page, fmt.Errorf("the feed answered %s", response.Status)
}
