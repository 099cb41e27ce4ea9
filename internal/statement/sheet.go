package statement

import (
	"bufio"
	"bytes"
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

const (
	// As many as a spreadsheet has, up to XFD.
	maxColumns = 16_384
	// Each takes four bytes of memory.
	maxSharedStrings = 50_000_000
)

// rows streams a sheet's rows below headerRow.
func (w *workbook) rows(s sheet, headerRow int) rows {
	return func(do func(int, []string) error) error {
		var (
			x                 elements
			cells             []string
			value             []byte
			row, column, size int
			kind              byte
		)
		open := func() error {
			switch string(x.name()) {
			case "row":
				row, cells, size = max(row+1, number(string(x.attribute("r")))), cells[:0], 0
			case "c":
				column, kind, value = max(len(cells), columnOf(x.attribute("r"))), 0, value[:0]
				if named := x.attribute("t"); len(named) == 1 {
					kind = named[0]
				}
			}
			return nil
		}
		return w.walk(&x, s.part, open, func() (err error) {
			switch name := string(x.name()); {
			case name == "v" || isRun(&x):
				if value, size = append(value, x.text...), size+len(x.text); size > maxRecordBytes {
					return placed(row, errLongRecord)
				}
			case name == "c" && len(value) > 0:
				if column >= maxColumns {
					return placed(row, w.damaged(errors.New("a cell lies beyond the last column")))
				}
				var cell string
				cell, err = w.cell(kind, value)
				if size += len(cell); size > maxRecordBytes {
					err = errLongRecord
				}
				cells = append(append(cells, make([]string, max(0, column-len(cells)))...), cell)
			case name == "c" && column == len(cells) && column < maxColumns:
				cells = append(cells, "")
			case name == "row" && row > headerRow:
				return do(row, cells)
			}
			return placed(row, err)
		})
	}
}

// isRun reports whether the element is a piece of a string, other than a guide to its pronunciation.
func isRun(x *elements) bool {
	return string(x.name()) == "t" && !bytes.HasSuffix(x.path, []byte("/rPh/t"))
}

// columnOf counts from 0 for a cell such as A7, and is -1 for none.
func columnOf(cell []byte) (column int) {
	for i := 0; i < len(cell) && cell[i]|0x20-'a' < 26 && column <= maxColumns; i++ {
		column = column*26 + int(cell[i]|0x20-'a') + 1
	}
	return column - 1
}

func (w *workbook) cell(kind byte, value []byte) (string, error) {
	switch kind {
	case 's':
		index := number(string(bytes.TrimSpace(value)))
		if index < 0 || index >= len(w.strings.ends) {
			return "", w.damaged(errors.New("a cell names a string that it lacks"))
		}
		text, err := w.strings.at(index)
		return unescapeCell(text), err
	case 'b':
		return strings.ToUpper(strconv.FormatBool(string(value) == "1")), nil
	}
	return asShown(unescapeCell(string(value))), nil
}

var cellEscape = regexp.MustCompile(`_x[[:xdigit:]]{4}_`)

// unescapeCell reads the characters that XML cannot hold, such as _x000D_ for a carriage return.
func unescapeCell(text string) string {
	if !strings.Contains(text, "_x0") {
		return text
	}
	return cellEscape.ReplaceAllStringFunc(text, func(escape string) string {
		code, _ := strconv.ParseUint(escape[2:6], 16, 16)
		return string(rune(code))
	})
}

// asShown undoes a workbook's binary fractions: it stores 1.1 as 1.1000000000000001, and shows 15 digits.
func asShown(cell string) string {
	if len(cell) > 16 && strings.Contains(cell, ".") || strings.Contains(cell, "E-") {
		if value, err := strconv.ParseFloat(cell, 64); err == nil && math.Abs(value) < 1e15 {
			value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'e', 14, 64), 64)
			return strconv.FormatFloat(value, 'f', -1, 64)
		}
	}
	return cell
}

// sharedStrings are the texts to which cells refer by number. Those of a million rows take hundreds of megabytes, so
// they wait in a temporary file, of which some blocks are kept at hand.
type sharedStrings struct {
	file   *Spool
	ends   []uint32
	blocks []stringBlock
}

type stringBlock struct {
	start uint32
	text  string
}

const stringBlockBytes, stringBlocksKept = 4 << 10, 4 << 10

func (w *workbook) readStrings(part string) (err error) {
	s := &w.strings
	if s.file, err = NewSpool(); err != nil {
		return err
	}
	s.blocks = make([]stringBlock, stringBlocksKept)
	var x elements
	var start, end uint32
	out := bufio.NewWriterSize(s.file, 64<<10)
	err = w.walk(&x, part, nothing, func() (err error) {
		switch {
		case isRun(&x):
			if end += uint32(len(x.text)); end-start > maxRecordBytes {
				return errLongRecord
			}
			_, err = out.Write(x.text)
		case string(x.name()) != "si":
		case len(s.ends) == maxSharedStrings:
			return faultAt(0, "the workbook has more than %d different texts; save it as CSV", maxSharedStrings)
		default:
			s.ends, start = append(s.ends, end), end
		}
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

func (s *sharedStrings) at(index int) (string, error) {
	var start uint32
	if index > 0 {
		start = s.ends[index-1]
	}
	end, block := s.ends[index], &s.blocks[start/stringBlockBytes%stringBlocksKept]
	if start < block.start || end-block.start > uint32(len(block.text)) {
		from := start - start%stringBlockBytes
		content := make([]byte, max(min(stringBlockBytes, s.ends[len(s.ends)-1]-from), end-from))
		if _, err := s.file.ReadAt(content, int64(from)); err != nil {
			return "", err
		}
		if len(content) > 2*stringBlockBytes {
			return string(content[start-from:]), nil
		}
		*block = stringBlock{from, string(content)}
	}
	// A copy, so that a line that is kept does not keep the block.
	return strings.Clone(block.text[start-block.start : end-block.start]), nil
}

func (s *sharedStrings) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
