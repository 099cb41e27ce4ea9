package statement

import (
	"archive/zip"
	"cmp"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/flate"
)

const (
	// A full sheet of a million wide rows unpacks to about 2 GiB. Real ones pack 5 to 30 times.
	maxUnpackedBytes = 4<<30 - 1
	maxExpansion     = 100
	// A small workbook may pack better than that.
	smallWorkbookBytes = 32 << 20
	maxSheets          = 10_000
)

var errStop = errors.New("stop")

// workbook streams the parts of an xlsx file.
type workbook struct {
	*reader
	parts   map[string]*zip.File
	sheets  []sheet
	strings sharedStrings
	// serialEpoch is the day from which the workbook counts dates.
	serialEpoch time.Time
}

type sheet struct{ name, part string }

func readWorkbook(r *reader) error {
	w := &workbook{reader: r, parts: map[string]*zip.File{}, serialEpoch: usualSerialEpoch}
	defer w.strings.close()
	if err := w.open(); err != nil {
		return err
	}
	if r.sheet != "" {
		if w.sheets = slices.DeleteFunc(w.sheets, func(s sheet) bool { return !strings.EqualFold(s.name, r.sheet) }); len(w.sheets) == 0 {
			return faultAt(0, "the workbook has no sheet %s", quote(r.sheet))
		}
	}
	found := table{reader: r, serialEpoch: w.serialEpoch}
	search, foundIn := headerSearch{settings: &r.settings}, ""
	for _, sheet := range w.sheets {
		var head *header
		err := w.rows(sheet, 0)(func(row int, cells []string) error {
			if head = search.match(row, cells); head != nil || row >= maxRowsAboveHeader {
				return errStop
			}
			return nil
		})
		switch {
		case err != nil && !errors.Is(err, errStop):
			return err
		case head != nil && found.header != nil:
			return faultAt(0, "the sheets %s and %s are both statements; choose one with --sheet", quote(foundIn), quote(sheet.name))
		case head != nil:
			found.header, found.rows, foundIn = head, w.rows(sheet, head.line), sheet.name
		}
	}
	if found.header == nil {
		return search.miss()
	}
	return found.read()
}

// open refuses a workbook that would unpack too far. The zip reader holds each part to its stated size.
func (w *workbook) open() error {
	size := w.content.Size()
	archive, err := zip.NewReader(w.source, size)
	if err != nil {
		return w.damaged(err)
	}
	archive.RegisterDecompressor(zip.Deflate, func(packed io.Reader) io.ReadCloser { return flate.NewReader(packed) })
	var unpacked uint64
	for _, part := range archive.File {
		w.parts[partName("", part.Name)] = part
		unpacked += min(part.UncompressedSize64, maxUnpackedBytes+1)
	}
	if unpacked > uint64(min(maxUnpackedBytes, smallWorkbookBytes+size*maxExpansion)) {
		return faultAt(0, "the workbook unpacks to %d MiB, which is too much; save it as CSV", unpacked>>20)
	}
	if w.parts["xl/workbook.xml"] == nil {
		return faultAt(0, "the file is a zip archive but not an xlsx workbook; unpack it, or save it as xlsx or CSV")
	}
	return w.readContents()
}

// partName spells a part's name as writers do not agree to: in lower case, with slashes, and from the root.
func partName(base, name string) string {
	if name = strings.ToLower(strings.ReplaceAll(name, `\`, "/")); path.IsAbs(name) {
		return name[1:]
	}
	return path.Join(base, name)
}

func (w *workbook) readContents() error {
	var x elements
	var stringsPart string
	sheetParts := map[string]string{}
	err := w.walk(&x, "xl/_rels/workbook.xml.rels", func() error {
		switch kind, part := path.Base(string(x.attribute("Type"))), partName("xl", string(x.attribute("Target"))); {
		case kind == "sharedStrings":
			stringsPart = part
		case kind == "worksheet" && len(sheetParts) == maxSheets:
			return faultAt(0, "the workbook has more than %d sheets", maxSheets)
		case kind == "worksheet":
			sheetParts[string(x.attribute("Id"))] = part
		}
		return nil
	}, nothing)
	if err != nil {
		return err
	}
	err = w.walk(&x, "xl/workbook.xml", func() error {
		switch string(x.name()) {
		case "workbookPr":
			if from1904 := string(x.attribute("date1904")); from1904 == "1" || from1904 == "true" {
				w.serialEpoch = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC)
			}
		case "sheet":
			if id := string(x.attribute("id")); sheetParts[id] != "" {
				w.sheets = append(w.sheets, sheet{string(x.attribute("name")), sheetParts[id]})
				delete(sheetParts, id)
			}
		}
		return nil
	}, nothing)
	if err != nil || w.parts[stringsPart] == nil {
		return err
	}
	return w.readStrings(stringsPart)
}

func nothing() error { return nil }

// walk passes on the errors of open and closed as they are. Any other is damage.
func (w *workbook) walk(x *elements, name string, open, closed func() error) error {
	part := w.parts[name]
	if part == nil {
		return w.damaged(errors.New("it lacks " + name))
	}
	unpacked, err := part.Open()
	if err != nil {
		return w.damaged(err)
	}
	defer unpacked.Close()
	var passed error
	err = x.walk(&textReader{decoded: unpacked},
		func() error { passed = open(); return passed }, func() error { passed = closed(); return passed })
	if err != nil && passed == nil {
		return w.damaged(err)
	}
	return err
}

func (w *workbook) damaged(err error) error {
	cause := quote(err.Error())
	if fault, ours := errors.AsType[*Error](err); ours {
		cause = fault.Cause
	}
	return cmp.Or[error](w.ctx.Err(), faultAt(0, "the workbook is damaged: %s", cause))
}
