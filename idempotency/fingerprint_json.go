package idempotency

import (
	"bytes"
	"strconv"
	"strings"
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
		s.source = *bytes.NewBuffer(s.text)
		s.decoder.Reset(&s.source, jsontext.AllowDuplicateNames(true))
		s.fold(pointer)
	}
	return s.text, true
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

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// fold reads one value of the canonical text, and lowers in place the strings that pointer names within it.
// The text is valid, so reads cannot fail.
func (s *jsonScratch) fold(pointer string) {
	kind := s.decoder.PeekKind()
	if pointer == "" && kind == '"' {
		value, _ := s.decoder.ReadValue()
		start := int(s.decoder.InputOffset()) - len(value)
		for i, c := range value { // Canonical escapes have no capitals, so they come through unchanged.
			if 'A' <= c && c <= 'Z' {
				s.text[start+i] = c - 'A' + 'a'
			}
		}
		return
	}
	if pointer == "" || (kind != '{' && kind != '[') {
		_ = s.decoder.SkipValue()
		return
	}
	step, _, _ := strings.Cut(pointer[1:], "/")
	member := step
	if strings.Contains(step, "~") {
		member = pointerEscapes.Replace(step)
	}
	quoted, _ := jsontext.AppendQuote(make([]byte, 0, 32), member)
	_, _ = s.decoder.ReadToken()
	for i := 0; s.decoder.PeekKind() != '}' && s.decoder.PeekKind() != ']'; i++ {
		var named bool
		if kind == '{' {
			name, _ := s.decoder.ReadValue()
			named = bytes.Equal(name, quoted)
		} else {
			named = step == "*" || step == strconv.Itoa(i)
		}
		if named {
			s.fold(pointer[1+len(step):])
		} else {
			_ = s.decoder.SkipValue()
		}
	}
	_, _ = s.decoder.ReadToken()
}
