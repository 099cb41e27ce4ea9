package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/nesting"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/store"
)

// Limits on a JSON body.
const (
	maxBody  = 256 << 10
	maxDepth = 32
)

// decodeBody refuses duplicate members, invalid UTF-8 and deep nesting. Its errors give the place, not the value.
func decodeBody(body []byte, into any) error {
	if nesting.Exceeds(body, maxDepth) {
		return fmt.Errorf("nested more than %d levels deep", maxDepth)
	}
	err := json.Unmarshal(body, into)
	if syntax, is := errors.AsType[*jsontext.SyntacticError](err); is {
		return fmt.Errorf("not valid JSON at %q, byte %d: %w", syntax.JSONPointer, syntax.ByteOffset, syntax.Err)
	}
	if semantic, is := errors.AsType[*json.SemanticError](err); is {
		return fmt.Errorf("%s has the wrong type; a number must be a whole number, written without a point or exponent",
			strings.TrimPrefix(string(semantic.JSONPointer), "/"))
	}
	return err
}

// minorUnits is an amount in a request. It refuses null, which a client's NaN becomes and which must not mean "all".
type minorUnits int64

func (minorUnits) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeInteger, Format: "int64", Minimum: new(1.0), Maximum: new(float64(money.MaxAmount))}
}

func (m *minorUnits) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() == 'n' {
		return io.ErrUnexpectedEOF
	}
	return json.UnmarshalDecode(decoder, (*int64)(m))
}

// object is a JSON object that is passed on unread.
type object jsontext.Value

func (object) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeObject, AdditionalProperties: true}
}

// UnmarshalJSON keeps one spelling of the object, with its numbers exact, so that a retry sends the same bytes.
func (o *object) UnmarshalJSON(raw []byte) error {
	if string(raw) == "null" {
		return nil
	}
	*o = bytes.Clone(raw)
	return (*jsontext.Value)(o).Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false))
}

// MarshalJSON writes the object as it is.
func (o object) MarshalJSON() ([]byte, error) { return jsontext.Value(o).MarshalJSON() }

// checkText refuses what must not be stored. Its arguments are pairs of a field's name and its text.
func checkText(pairs ...string) error {
	for i := 0; i < len(pairs); i += 2 {
		switch field, text := pairs[i], pairs[i+1]; {
		case strings.ContainsRune(text, 0):
			return invalid(field, "must not contain a NUL character")
		case pan.In(text):
			return invalid(field, "holds a card number; send the processor's token instead")
		}
	}
	return nil
}

// parseID reads an id from a path. One that is malformed names nothing.
func parseID(prefix id.Prefix, text string) (id.ID, error) {
	parsed, err := prefix.Parse(text)
	if err != nil {
		return id.ID{}, store.ErrNotFound
	}
	return parsed, nil
}

// Paging is the query of every list.
type Paging struct {
	Limit int       `query:"limit" minimum:"1" maximum:"1000" default:"100"`
	After string    `query:"after" maxLength:"100" doc:"The last item of the page before: its position if it has one, else its id."`
	From  time.Time `query:"from" doc:"Only items from this time on."`
	To    time.Time `query:"to" doc:"Only items from before this time."`
}

// window is for lists by id, newest first. It asks for one more than the limit, to learn whether there are more.
func (p Paging) window(prefix id.Prefix) (window store.Window, err error) {
	window = store.Window{From: p.From, To: p.To, Limit: p.Limit + 1}
	if p.After != "" {
		if window.After, err = prefix.Parse(p.After); err != nil {
			return window, invalid("after", err.Error())
		}
	}
	return window, nil
}

// cursor is for journals, oldest first.
func (p Paging) cursor() (store.Cursor, error) {
	cursor, err := store.ParseCursor(p.After)
	if err != nil {
		return cursor, invalid("after", err.Error())
	}
	return cursor, nil
}

// list is a page.
type list[Item any] struct {
	Data    []Item `json:"data"`
	HasMore bool   `json:"has_more"`
}

type lister interface{ isList() }

func (list[Item]) isList() {}

// page shows up to limit of rows, which were fetched with one to spare.
func page[Row, Item any](rows []Row, limit int, show func(Row) Item) list[Item] {
	result := list[Item]{Data: make([]Item, min(len(rows), limit)), HasMore: len(rows) > limit}
	for i := range result.Data {
		result.Data[i] = show(rows[i])
	}
	return result
}

// asIs is page's show for rows that are items already.
func asIs[Item any](item Item) Item { return item }
