package idempotency

import (
	"bytes"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// maxJSONDepth bounds the sorting, which copies a value once for each object around it.
	maxJSONDepth = 64
	// maxPooledJSON keeps a rare huge body from staying in memory.
	maxPooledJSON = 2 << 20
)

// jsonScratch is the working memory for one body.
type jsonScratch struct {
	text    []byte
	source  bytes.Buffer
	decoder jsontext.Decoder
}

var jsonScratches = sync.Pool{New: func() any { return new(jsonScratch) }}

func (s *jsonScratch) release() {
	if cap(s.text) <= maxPooledJSON && s.source.Cap() <= maxPooledJSON {
		jsonScratches.Put(s)
	}
}

func startsLikeJSON(body []byte) bool {
	kind := jsontext.Value(body).Kind()
	return kind == '{' || kind == '['
}

// canonical sorts members and normalises whitespace and escapes. Numbers stay as written, since rounding them to
// floats would make large ones collide. It fails on invalid JSON and on duplicate members.
func (s *jsonScratch) canonical(body []byte, folded []string) ([]byte, bool) {
	if tooDeep(body) {
		return nil, false
	}
	var err error
	if s.text, err = jsontext.AppendFormat(s.text[:0], body, jsontext.ReorderRawObjects(true)); err != nil {
		return nil, false
	}
	for _, pointer := range folded {
		value := s.find(jsontext.Pointer(pointer))
		if value.Kind() != '"' {
			continue
		}
		for i, c := range value { // Canonical escapes have no capitals, so they come through unchanged.
			if 'A' <= c && c <= 'Z' {
				value[i] = c - 'A' + 'a'
			}
		}
	}
	return s.text, true
}

func (s *jsonScratch) decode(text []byte) *jsontext.Decoder {
	s.source = *bytes.NewBuffer(text)
	s.decoder.Reset(&s.source, jsontext.AllowDuplicateNames(true))
	return &s.decoder
}

// tooDeep counts the objects that are open at once, outside strings. The text need not be valid.
func tooDeep(body []byte) bool {
	if bytes.Count(body, []byte("{")) <= maxJSONDepth {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(body) && depth <= maxJSONDepth; i++ {
		switch c := body[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case c == '{' && !quoted:
			depth++
		case c == '}' && !quoted:
			depth--
		}
	}
	return depth > maxJSONDepth
}

// find returns the part of the canonical text that pointer names, or nil. The text is valid, so reads cannot fail.
func (s *jsonScratch) find(pointer jsontext.Pointer) jsontext.Value {
	decoder := s.decode(s.text)
	for step := range pointer.Tokens() {
		if !descend(decoder, step) {
			return nil
		}
	}
	value, _ := decoder.ReadValue()
	end := int(decoder.InputOffset())
	return s.text[end-len(value) : end]
}

// descend moves the decoder from the start of an object or array to the start of the member that step names.
func descend(decoder *jsontext.Decoder, step string) bool {
	switch opening, _ := decoder.ReadToken(); opening.Kind() {
	case '{':
		quoted, _ := jsontext.AppendQuote(make([]byte, 0, 32), step)
		for decoder.PeekKind() == '"' {
			if name, _ := decoder.ReadValue(); bytes.Equal(name, quoted) {
				return true
			}
			_ = decoder.SkipValue()
		}
	case '[':
		index, err := strconv.Atoi(step)
		for i := 0; err == nil && decoder.PeekKind() != ']'; i++ {
			if i == index {
				return true
			}
			err = decoder.SkipValue()
		}
	}
	return false
}
