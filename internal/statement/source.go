package statement

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// Ten million of the widest rows that a processor writes.
	maxFileBytes = 8 << 30
	// Bounds a line, a row, a JSON element or a piece of XML text. Real ones stay under 100 KB.
	maxRecordBytes = 1 << 20
	// A format's sign or a table's header must lie this near the start.
	headBytes = 128 << 10
)

var errLongRecord = faultAt(0, "a record is longer than %d MiB", maxRecordBytes>>20)

// Spool is a temporary file that is gone once it is closed.
type Spool struct {
	*os.File
	removed bool
}

// NewSpool removes the file's name at once where the system allows it, so that not even a crash leaves it behind.
func NewSpool() (*Spool, error) {
	file, err := os.CreateTemp("", "semel-statement-")
	if err != nil {
		return nil, err
	}
	return &Spool{file, os.Remove(file.Name()) == nil}, nil
}

// Close removes the file.
func (s *Spool) Close() error {
	err := s.File.Close()
	if !s.removed {
		return errors.Join(err, os.Remove(s.Name()))
	}
	return err
}

// randomAccess lets a file be read more than once, as a workbook or an unclear date needs.
func randomAccess(file io.Reader) (content *io.SectionReader, release func(), err error) {
	if seekable, ok := file.(interface {
		io.ReaderAt
		io.Seeker
	}); ok {
		// A pipe has both methods, but fails here.
		if start, err := seekable.Seek(0, io.SeekCurrent); err == nil {
			end, err := seekable.Seek(0, io.SeekEnd)
			return io.NewSectionReader(seekable, start, end-start), func() {}, err
		}
	}
	copied, err := NewSpool()
	if err != nil {
		return nil, nil, err
	}
	release = func() { _ = copied.Close() }
	size, err := io.Copy(copied, io.LimitReader(file, maxFileBytes+1))
	if err == nil && size > maxFileBytes {
		err = faultAt(0, "the file is larger than %d GiB; split it", maxFileBytes>>30)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return io.NewSectionReader(copied, 0, size), release, nil
}

// source is a file that can be read from its start any number of times.
type source struct {
	ctx     context.Context
	content *io.SectionReader
}

func (s source) ReadAt(p []byte, offset int64) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	return s.content.ReadAt(p, offset)
}

func (s source) raw() io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(s, 0, s.content.Size()), 64<<10)
}

// text decodes the file by its byte-order mark, else by the option. With neither it passes as it is, and tidy
// replaces what is not UTF-8.
func (r *reader) text() *textReader {
	unmarked := cmp.Or(r.encoding, encoding.Nop)
	return &textReader{decoded: transform.NewReader(r.raw(), unicode.BOMOverride(unmarked.NewDecoder()))}
}

// textReader ends every line with \n alone, and fails when one record takes too many bytes.
type textReader struct {
	decoded io.Reader
	afterCR bool
	// taken counts the bytes since the last call of nextRecord.
	taken int
	// newlines counts all that have been read, which includes any that the parser has only buffered.
	newlines int
	// failure is why reading stopped, for parsers that report that as bad syntax.
	failure error
}

func (t *textReader) nextRecord() { t.taken = 0 }

func (t *textReader) Read(p []byte) (int, error) {
	if t.taken > maxRecordBytes {
		t.failure = errLongRecord
		return 0, t.failure
	}
	n, err := t.decoded.Read(p)
	if !errors.Is(err, io.EOF) {
		t.failure = err
	}
	if t.afterCR || bytes.IndexByte(p[:n], '\r') >= 0 {
		kept := p[:0]
		for _, b := range p[:n] {
			if b == '\r' {
				kept = append(kept, '\n')
			} else if b != '\n' || !t.afterCR {
				kept = append(kept, b)
			}
			t.afterCR = b == '\r'
		}
		n = len(kept)
	}
	t.taken += n
	t.newlines += bytes.Count(p[:n], []byte{'\n'})
	return n, err
}

// eachLine calls do with every line of the file and its number.
func (r *reader) eachLine(do func(number int, line string) error) error {
	text := r.text()
	lines := bufio.NewReader(text)
	for number := 1; ; number++ {
		text.nextRecord()
		line, err := lines.ReadString('\n')
		if err == nil {
			line = line[:len(line)-1]
		} else if !errors.Is(err, io.EOF) {
			return placed(number, err)
		}
		if failure := do(number, line); failure != nil || err != nil {
			return failure
		}
	}
}
