package statement

import (
	"bytes"
	"errors"
	"io"

	"github.com/orisano/gosax"
)

// camt.053 goes 14 elements deep, and an envelope adds a few.
const maxXMLDepth = 64

// elements walks XML by local names, whatever the namespaces. encoding/xml is several times slower.
type elements struct {
	input  *textReader
	events *gosax.Reader
	line   int
	// path is the names of the open elements, each after a slash; starts holds where each begins.
	path   []byte
	starts []int
	// attributes are those of the element that has just opened, and text is that of the one that is closing.
	attributes, text []byte
}

// walk calls open and closed at each element's start and end. Both find it last in path.
func (x *elements) walk(input *textReader, open, closed func() error) error {
	*x = elements{input: input, events: gosax.NewReaderSize(input, 64<<10), line: 1}
	x.events.EmitSelfClosingTag = true
	for {
		input.nextRecord()
		event, err := x.events.Event()
		if err != nil {
			return x.fault(err)
		}
		if event.Type() != gosax.EventEnd || event.Bytes[1] == '/' {
			x.line += bytes.Count(event.Bytes, []byte{'\n'})
		}
		switch event.Type() {
		case gosax.EventStart:
			err = x.open(event.Bytes, open)
		case gosax.EventEnd:
			err = x.close(event.Bytes, closed)
		case gosax.EventText:
			text, invalid := gosax.Unescape(event.Bytes)
			if err = x.addText(text); invalid != nil {
				err = x.fault(invalid)
			}
		case gosax.EventCData:
			err = x.addText(bytes.TrimSuffix(bytes.TrimPrefix(event.Bytes, []byte("<![CDATA[")), []byte("]]>")))
		case gosax.EventEOF:
			if len(x.starts) > 0 {
				return x.fault(io.EOF)
			}
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (x *elements) fault(err error) error {
	if x.input.failure != nil {
		return placed(x.line, x.input.failure)
	}
	if errors.Is(err, io.EOF) {
		return faultAt(x.line, "the file is not valid XML: it is cut short")
	}
	return faultAt(x.line, "the file is not valid XML: %s", quote(err.Error()))
}

func (x *elements) open(tag []byte, do func() error) error {
	if len(x.starts) == maxXMLDepth {
		return faultAt(x.line, "the XML is nested deeper than %d elements", maxXMLDepth)
	}
	name, attributes := gosax.Name(tag)
	x.path = append(x.path, '/')
	x.starts, x.attributes, x.text = append(x.starts, len(x.path)), attributes, x.text[:0]
	x.path = append(x.path, localName(name)...)
	return do()
}

func (x *elements) close(tag []byte, do func() error) error {
	name, _ := gosax.Name(tag)
	if len(x.starts) == 0 || !bytes.Equal(localName(name), x.name()) {
		return faultAt(x.line, "the file is not valid XML: %s closes no open element", quote(string(tag)))
	}
	err := do()
	last := len(x.starts) - 1
	x.path, x.starts, x.text = x.path[:x.starts[last]-1], x.starts[:last], x.text[:0]
	return err
}

func (x *elements) addText(text []byte) error {
	if x.text = append(x.text, text...); len(x.text) > maxRecordBytes {
		return placed(x.line, errLongRecord)
	}
	return nil
}

func (x *elements) name() []byte { return x.path[x.starts[len(x.starts)-1]:] }

// attribute returns a value of the element that has just opened. It is good until the next element.
func (x *elements) attribute(name string) []byte {
	for rest := x.attributes; len(rest) > 0; {
		found, after, err := gosax.NextAttribute(rest)
		if rest = after; err == nil && len(found.Value) >= len(`""`) && string(localName(found.Key)) == name {
			value, _ := gosax.Unescape(found.Value[1 : len(found.Value)-1])
			return value
		}
	}
	return nil
}

func localName(name []byte) []byte {
	for i, c := range name {
		if c == ':' {
			return name[i+1:]
		}
	}
	return name
}
