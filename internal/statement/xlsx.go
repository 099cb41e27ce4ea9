package statement

import (
	"archive/zip"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xuri/excelize/v2"
)

const (
	// A workbook is held in memory as it is packed. A full sheet of a million rows takes about 100 MiB.
	maxWorkbookBytes = 128 << 20
	// Sheets and their strings are unpacked to temporary files. Real ones pack 5 to 30 times.
	maxUnpackedBytes = 2 << 30
	maxExpansion     = 100
	// Strings that are parsed in memory take ten times their size, so only small parts stay there.
	smallPartBytes = 1 << 20
	// Bounds all that is unpacked into memory: the small parts, and styles, images and the like.
	maxPartsBytes = 32 << 20
)

var errStop = errors.New("stop")

func readWorkbook(r *reader) error {
	if err := checkArchive(r); err != nil {
		return err
	}
	book, err := excelize.OpenReader(r.raw(), excelize.Options{UnzipSizeLimit: maxUnpackedBytes, UnzipXMLSizeLimit: smallPartBytes})
	if err != nil {
		return r.workbookFault(err)
	}
	defer book.Close()
	sheets := book.GetSheetList()
	if r.sheet != "" {
		if sheets = slices.DeleteFunc(sheets, func(name string) bool { return !strings.EqualFold(name, r.sheet) }); len(sheets) == 0 {
			return faultAt(0, "the workbook has no sheet %s", quote(r.sheet))
		}
	}
	found := table{reader: r, serialEpoch: time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)}
	if properties, err := book.GetWorkbookProps(); err == nil && properties.Date1904 != nil && *properties.Date1904 {
		found.serialEpoch = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	search, foundIn := headerSearch{settings: &r.settings}, ""
	for _, sheet := range sheets {
		var head *header
		err := sheetRows(r, book, sheet, 0)(func(row int, cells []string) error {
			if head = search.match(row, cells); head != nil || row >= maxRowsAboveHeader {
				return errStop
			}
			return nil
		})
		switch {
		case err != nil && !errors.Is(err, errStop):
			return err
		case head != nil && found.header != nil:
			return faultAt(0, "the sheets %s and %s are both statements; choose one with --sheet", quote(foundIn), quote(sheet))
		case head != nil:
			found.header, found.rows, foundIn = head, sheetRows(r, book, sheet, head.line), sheet
		}
	}
	if found.header == nil {
		return search.miss()
	}
	return found.read()
}

// checkArchive refuses a workbook that would unpack too far. The zip reader holds each part to its stated size.
func checkArchive(r *reader) error {
	size := r.content.Size()
	if size > maxWorkbookBytes {
		return faultAt(0, "the workbook is larger than %d MiB; save it as CSV", maxWorkbookBytes>>20)
	}
	archive, err := zip.NewReader(r.source, size)
	if err != nil {
		return r.workbookFault(err)
	}
	var unpacked, inMemory uint64
	isWorkbook := false
	for _, part := range archive.File {
		name, partSize := strings.ToLower(part.Name), min(part.UncompressedSize64, maxUnpackedBytes+1)
		isWorkbook = isWorkbook || strings.HasPrefix(name, "xl/")
		unpacked += partSize
		if partSize <= smallPartBytes || !strings.HasPrefix(name, "xl/worksheets/sheet") && name != "xl/sharedstrings.xml" {
			inMemory += partSize
		}
	}
	if !isWorkbook {
		return faultAt(0, "the file is a zip archive but not an xlsx workbook; unpack it, or save it as xlsx or CSV")
	}
	if unpacked > uint64(min(maxUnpackedBytes, maxPartsBytes+size*maxExpansion)) || inMemory > maxPartsBytes {
		return faultAt(0, "the workbook unpacks to %d MiB, which is too much; save it as CSV", unpacked>>20)
	}
	return nil
}

func (r *reader) workbookFault(err error) error {
	if r.ctx.Err() != nil {
		return r.ctx.Err()
	}
	return faultAt(0, "the workbook is damaged: %s", quote(err.Error()))
}

func sheetRows(r *reader, book *excelize.File, sheet string, headerRow int) rows {
	return func(do func(int, []string) error) error {
		iterator, err := book.Rows(sheet)
		if err != nil {
			return r.workbookFault(err)
		}
		defer iterator.Close()
		for row := 1; iterator.Next(); row++ {
			cells, err := iterator.Columns(excelize.Options{RawCellValue: true})
			if err != nil || r.ctx.Err() != nil {
				return placed(row, r.workbookFault(err))
			}
			if row <= headerRow {
				continue
			}
			for i, cell := range cells {
				cells[i] = asShown(cell)
			}
			if err := do(row, cells); err != nil {
				return err
			}
		}
		if err := iterator.Error(); err != nil {
			return r.workbookFault(err)
		}
		return nil
	}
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
