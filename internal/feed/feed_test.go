package feed_test

import (
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) { testdb.Main(m) }

type event struct {
	ID, Position, Type, Subject string
	Sequence                    int
}

type page struct {
	Data    []event
	HasMore bool `json:"has_more"`
	Next    string
}

func read(c testnode.Client, query string) page {
	c.T.Helper()
	return testnode.Decode[page](c.Get("/v1/events?" + query).Expect(http.StatusOK))
}

func TestFiltersAndPages(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	node := shop.Start()
	shop.Emit(shop.Merchant, 3, "payment.requires_action", "payment.captured", "refund.succeeded")
	time.Sleep(2 * time.Millisecond)
	between := url.QueryEscape(time.Now().Format(time.RFC3339Nano))
	shop.Emit(shop.Merchant, 1, "payment.failed")
	all := read(node.Client, "")
	require.Len(t, all.Data, 10)

	first := read(node.Client, "type=refund.*,payment.requires_action&limit=5")
	require.True(t, first.HasMore)
	rest := read(node.Client, "type=payment.requires_action&type=refund.*&after="+first.Next)
	require.Equal(t, page{Data: all.Data[8:9], Next: all.Next}, rest, "next passes what the filter left out")
	require.Equal(t, all.Data[3:6], read(node.Client, "subject="+all.Data[3].Subject).Data)
	require.Equal(t, all.Data[9:], read(node.Client, "from="+between).Data)
	require.Equal(t, all.Data[2:9], read(node.Client, "to="+between+"&after="+all.Data[1].Position).Data)
	require.Equal(t, shop.Payloads(shop.Merchant)[0]+"\n", node.Get("/v1/events/"+all.Data[0].ID).Expect(http.StatusOK).Body)

	for _, query := range []string{"type=payment.succeeded", "type=%25", "after=x", "wait=61", "subject=x"} {
		node.Get("/v1/events?"+query).ExpectProblem(http.StatusBadRequest, "invalid_request")
	}
	_, otherKey := shop.NewMerchant(false)
	other := node.As(otherKey)
	require.Empty(t, read(other, "subject="+all.Data[0].Subject).Data)
	other.Get("/v1/events/" + all.Data[0].ID).Expect(http.StatusNotFound)
	other.Get("/v1/events?after="+all.Next).ExpectProblem(http.StatusBadRequest, "invalid_request")
}

func TestLongPollSkipsNothingWhileSeveralNodesCommit(t *testing.T) {
	t.Parallel()
	const payers, each = 8, 10
	shop := testnode.New(t)
	nodes := []*testnode.Node{shop.Start(), shop.Start()}
	var paying sync.WaitGroup
	defer paying.Wait()
	for payer := range payers {
		paying.Go(func() {
			for n := range each {
				nodes[payer%2].Pay(fmt.Sprint(payer, "-", n), "pm_ok")
			}
		})
	}
	var seen []event
	for next := ""; len(seen) < payers*each; {
		got := read(nodes[len(seen)%2].Client, "wait=60&limit=7&after="+next)
		require.NotEmpty(t, got.Data, "a long poll ends with an event")
		seen, next = append(seen, got.Data...), got.Next
	}
	require.Equal(t, read(nodes[0].Client, "limit=1000").Data, seen)
}

func TestLongPollWaitsThroughOtherEventsAndEndsWithTheNode(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	go shop.Feed.Watch(t.Context())
	pages := make(chan store.EventPage)
	poll := func(after store.Cursor) {
		got, _ := shop.Feed.Read(t.Context(), shop.Merchant.Number, store.EventFilter{After: after, Types: []string{"refund.*"}, Limit: 9}, time.Hour)
		pages <- got
	}
	go poll(store.Cursor{})
	for _, eventType := range []string{"payment.captured", "payment.captured", "refund.succeeded"} {
		moved := shop.Feed.Moved(shop.Merchant.Number)
		shop.Emit(shop.Merchant, 1, eventType)
		<-moved
	}
	got := <-pages
	require.Len(t, got.Events, 1)
	go poll(got.Next)
	shop.Feed.Drain()
	require.Equal(t, store.EventPage{Next: got.Next}, <-pages)
}

func TestCursorBehindRetentionGetsAnErrorAndNoGap(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	start := read(shop.Start().Client, "").Next
	shop.Emit(shop.Merchant, 5, "payment.captured")
	node := shop.Start("--event-retention=0")
	before := read(node.Client, "").Data
	require.NoError(t, feed.Expire(t.Context(), shop.Store, time.Now().Add(-time.Hour)))
	require.Len(t, shop.Payloads(shop.Merchant), 5)

	require.NoError(t, feed.Expire(t.Context(), shop.Store, time.Now().Add(time.Hour)))
	for _, after := range []string{start, before[2].Position} {
		gone := node.Get("/v1/events?after="+after).ExpectProblem(http.StatusGone, "cursor_expired")
		require.Contains(t, gone.Body, "after="+before[3].Position)
	}
	require.Equal(t, before[4:], read(node.Client, "after="+before[3].Position).Data, "the newest stays")
	shop.Emit(shop.Merchant, 1, "payment.captured")
	require.Len(t, read(node.Client, "").Data, 2)
}

func TestExpiryWaitsForFollowersUntilTheGraceEnds(t *testing.T) {
	t.Parallel()
	for name, follow := range map[string]func(*testnode.Shop) error{
		"endpoint": func(shop *testnode.Shop) error {
			edit, err := shop.Webhooks.Create(t.Context(), shop.Merchant, "http://localhost:1", nil)
			require.NoError(t, err)
			_, err = edit.Commit(store.System)
			return err
		},
		"relay": func(shop *testnode.Shop) error {
			_, err := shop.Store.Pool.Exec(t.Context(), `
				INSERT INTO semel.relays VALUES ('main', 1, now());
				INSERT INTO semel.relay_cursors SELECT 'main', number, semel.current_epoch(), 2 FROM semel.merchants`)
			return err
		},
	} {
		shop := testnode.New(t)
		shop.Emit(shop.Merchant, 2, "payment.captured")
		require.NoError(t, follow(shop))
		shop.Emit(shop.Merchant, 3, "payment.captured")
		require.NoError(t, feed.Expire(t.Context(), shop.Store, time.Now().Add(time.Hour)))
		require.Len(t, shop.Payloads(shop.Merchant), 3, name)
		require.NoError(t, feed.Expire(t.Context(), shop.Store, time.Now().Add(feed.Grace+time.Hour)))
		require.Len(t, shop.Payloads(shop.Merchant), 1, name)
	}
}

func TestACommitThatIsHeldUpIsNotSkippedForALaterOne(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	node := shop.Start()
	shop.Exec(`CREATE FUNCTION hold_up() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER hold_up AFTER INSERT ON semel.events INITIALLY DEFERRED
		FOR EACH ROW WHEN (NEW.type = 'payment.failed') EXECUTE FUNCTION hold_up()`)
	gate, err := shop.Store.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer gate.Rollback(t.Context())
	_, err = gate.Exec(t.Context(), "SELECT pg_advisory_xact_lock(7)")
	require.NoError(t, err)
	waiting := func() int {
		return shop.Count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	}

	go node.Post("/v1/payments", "first", testnode.PaymentBody("first", "pm_decline"))
	testnode.Eventually(t, "the first commit is held up", func() bool { return waiting() > 0 })
	var later sync.WaitGroup
	later.Go(func() { shop.Emit(shop.Merchant, 1, "payment.captured") })
	testnode.Eventually(t, "the later one waits or has passed", func() bool { return waiting() > 1 || shop.Count("semel.events") > 0 })
	early := read(node.Client, "")
	require.NoError(t, gate.Rollback(t.Context()))
	later.Wait()

	shop.Await("semel.events WHERE type = 'payment.failed'")
	require.Len(t, append(early.Data, read(node.Client, "after="+early.Next).Data...), 2)
}
