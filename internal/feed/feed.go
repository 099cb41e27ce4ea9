// Package feed serves the event journal to those who follow it, and expires what is old.
package feed

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/store"
)

const (
	// MaxWait is the longest long poll.
	MaxWait = time.Minute
	// scanTime bounds a long poll's search for events that a filter matches.
	scanTime = 2 * time.Second
	// Heads are read this often, and for at most a twentieth of the time, however many merchants there are.
	watchEvery, watchShare = 25 * time.Millisecond, 20
)

// AnyMerchant makes Moved watch them all.
const AnyMerchant int32 = 0

// Feed lets any number of readers wait for events at the cost of one small, repeated query.
type Feed struct {
	store   *store.Store
	drained chan struct{}

	mu      sync.Mutex
	waiting map[int32]chan struct{}
	askedAt time.Time
}

// New returns a feed. Nobody is woken until Watch runs.
func New(s *store.Store) *Feed {
	return &Feed{store: s, drained: make(chan struct{}), waiting: map[int32]chan struct{}{}}
}

// Drain ends the long polls, so that a node can stop. Call it once.
func (f *Feed) Drain() { close(f.drained) }

// Read is store.Events, but spends up to wait on looking further, and then waiting, if it finds nothing.
func (f *Feed) Read(ctx context.Context, merchant int32, filter store.EventFilter, wait time.Duration) (store.EventPage, error) {
	started, timeUp := time.Now(), time.After(wait)
	for {
		var moved <-chan struct{}
		if wait > 0 {
			moved = f.Moved(merchant)
		}
		page, err := f.store.Events(ctx, merchant, filter)
		if err != nil || len(page.Events) > 0 {
			return page, err
		}
		filter.After = page.Next
		if page.More && time.Since(started) < min(wait, scanTime) {
			continue
		}
		if page.More || page.Closed {
			return page, nil
		}
		select {
		case <-moved:
			continue
		case <-timeUp:
		case <-f.drained:
		case <-ctx.Done():
		}
		return page, nil
	}
}

// Moved returns a channel that is closed soon after the merchant's next event, if that comes within MaxWait. Take
// it before reading, and nothing falls between the two.
func (f *Feed) Moved(merchant int32) <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.askedAt = time.Now()
	if f.waiting[merchant] == nil {
		f.waiting[merchant] = make(chan struct{})
	}
	return f.waiting[merchant]
}

// Watch wakes waiting readers until ctx ends. While nobody waits it asks the database nothing.
func (f *Feed) Watch(ctx context.Context) {
	var heads store.EventHeads
	for pause := watchEvery; backoff.Sleep(ctx, pause); {
		if !f.awaited() {
			continue
		}
		started := time.Now()
		// The store logs an outage.
		if next, err := f.store.EventHeads(ctx, heads); err == nil {
			f.wake(heads, next)
			heads = next
		}
		pause = min(max(watchEvery, watchShare*time.Since(started)), time.Second)
	}
}

func (f *Feed) awaited() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.waiting) > 0 && time.Since(f.askedAt) <= MaxWait
}

func (f *Feed) wake(before, after store.EventHeads) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for merchant, position := range after.Positions {
		if position == before.Positions[merchant] && after.Epoch == before.Epoch {
			continue
		}
		for _, watched := range []int32{merchant, AnyMerchant} {
			if moved := f.waiting[watched]; moved != nil {
				close(moved)
				delete(f.waiting, watched)
			}
		}
	}
}

var typePattern = regexp.MustCompile(`^(\*|(payment|refund|dispute|saga|discrepancy)\.\*` +
	`|payment\.(processing|requires_action|unknown|authorized|captured|canceled|failed|late_success|unconfirmed|parked|(capture|void)_failed)` +
	`|refund\.(processing|unknown|succeeded|failed)|dispute\.(opened|won|lost)|(saga|discrepancy)\.[a-z_]{1,40})$`)

// CheckTypes refuses a filter that could match nothing, such as another product's payment.succeeded.
func CheckTypes(patterns []string) error {
	const most = 50
	if len(patterns) > most {
		return fmt.Errorf("at most %d types", most)
	}
	for i, pattern := range patterns {
		if !typePattern.MatchString(pattern) {
			return fmt.Errorf("item %d is not an event type such as payment.captured or refund.*", i+1)
		}
	}
	return nil
}
