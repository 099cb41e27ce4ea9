package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/store"
)

// Event is an event's stored JSON. Its fields only describe that to the OpenAPI document.
type Event struct {
	store.Envelope[object]
	stored jsontext.Value
}

// MarshalJSON writes the event as it is stored.
func (e Event) MarshalJSON() ([]byte, error) { return e.stored, nil }

func showEvent(e store.StoredEvent) Event { return Event{stored: e.Payload} }

// EventList is a page of the feed.
type EventList struct {
	Data    []Event `json:"data"`
	HasMore bool    `json:"has_more"`
	Next    string  `json:"next" doc:"Pass it as after= to read on. It moves past events that a filter left out, even on an empty page."`
}

func (s *Server) eventRoutes() {
	get(s, route{
		id: "list-events", path: "/v1/events", tag: "Events", summary: "Read events, oldest first",
		detail:  "No event is ever skipped: a position from before the oldest event that is kept gets 410 `cursor_expired`.",
		returns: map[int]reflect.Type{http.StatusGone: nil},
	}, s.listEvents)
	get(s, route{id: "get-event", path: "/v1/events/{id}", tag: "Events", summary: "Get an event"}, s.getEvent)
	s.webhookRoutes()
}

func (s *Server) listEvents(ctx context.Context, c *call, in *struct {
	Paging
	Type    []string `query:"type,explode" doc:"Only these types: repeat the parameter, or use commas. refund.* stands for all of a kind."`
	Subject string   `query:"subject" maxLength:"64" doc:"Only events of the payment, saga or discrepancy with this id."`
	Wait    int      `query:"wait" minimum:"0" maximum:"60" doc:"Seconds to wait for an event if there is none yet."`
},
) (_ EventList, err error) {
	types := strings.FieldsFunc(strings.Join(in.Type, ","), func(r rune) bool { return r == ',' || r == ' ' })
	filter := store.EventFilter{Types: types, From: in.From, To: in.To, Limit: in.Limit}
	if err := feed.CheckTypes(types); err != nil {
		return EventList{}, invalid("type", err.Error())
	}
	if filter.After, err = in.cursor(); err == nil {
		filter.Subject, err = parseSubject(in.Subject)
	}
	if err != nil {
		return EventList{}, err
	}
	read, err := s.Feed.Read(ctx, c.merchant.Number, filter, time.Duration(in.Wait)*time.Second)
	if expired := (*store.ExpiredError)(nil); errors.As(err, &expired) {
		err = problem.New(http.StatusGone, "cursor_expired", fmt.Sprintf("%v. To accept the gap, read on with after=%s.", expired, expired.Oldest))
	} else if errors.Is(err, store.ErrCursorAhead) {
		err = invalid("after", err.Error())
	}
	return EventList{Data: page(read.Events, in.Limit, showEvent).Data, HasMore: read.More, Next: read.Next.String()}, err
}

func (s *Server) getEvent(ctx context.Context, c *call, in *PathID) (Event, error) {
	eventID, err := parseID(id.Event, in.ID)
	if err != nil {
		return Event{}, err
	}
	event, err := s.Store.Event(ctx, c.merchant.Number, eventID)
	return showEvent(event), err
}
