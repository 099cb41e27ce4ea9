package api

import (
	"context"
	"reflect"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/store"
)

// EventServices are what the event routes call.
type EventServices struct {
	// Egress calls the URLs that merchants name.
	Egress *egress.Client
}

// Event is an event's stored JSON. Its fields only describe that to the OpenAPI document.
type Event struct {
	store.Envelope[object]
	stored jsontext.Value
}

// MarshalJSON writes the event as it is stored.
func (e Event) MarshalJSON() ([]byte, error) { return e.stored, nil }

func (s *Server) eventRoutes() {
	get(s, route{id: "list-events", path: "/v1/events", tag: "Events", summary: "Read events, oldest first", returns: map[int]reflect.Type{}}, s.listEvents)
}

func (s *Server) listEvents(ctx context.Context, c *call, in *Paging) (list[Event], error) {
	after, err := in.cursor()
	if err != nil {
		return list[Event]{}, err
	}
	events, err := s.Store.Events(ctx, c.merchant.Number, after, in.Limit+1)
	return page(events, in.Limit, func(e store.StoredEvent) Event { return Event{stored: e.Payload} }), err
}
