package statement

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
)

func newCSV(text io.Reader, separator rune) *csv.Reader {
	records := csv.NewReader(text)
	records.Comma, records.FieldsPerRecord, records.ReuseRecord = separator, -1, true
	records.TrimLeadingSpace = separator != '\t'
	return records
}

// findCSV takes as the separator whichever one shows a header.
func findCSV(r *reader) (*table, error) {
	search := headerSearch{settings: &r.settings}
	for _, separator := range ",;\t|" {
		records := newCSV(bytes.NewReader(r.head), separator)
		for range maxRowsAboveHeader {
			cells, err := records.Read()
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				continue // A title need not be CSV.
			}
			line, _ := records.FieldPos(0)
			if header := search.match(line, cells); header != nil {
				return &table{
					reader: r, header: header, rows: csvRows(r, separator, line), checkWidth: true,
					serialEpoch: usualSerialEpoch,
				}, nil
			}
		}
	}
	return nil, search.miss()
}

func csvRows(r *reader, separator rune, headerLine int) rows {
	return func(do func(int, []string) error) error {
		text := r.text()
		records := newCSV(text, separator)
		for line := 0; ; {
			text.nextRecord()
			cells, err := records.Read()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
				if syntax.StartLine < headerLine {
					continue
				}
				return faultAt(syntax.StartLine, "the row is not valid CSV: %v", syntax.Err)
			}
			if err != nil {
				return placed(line+1, err)
			}
			if line, _ = records.FieldPos(0); line > headerLine {
				if err := do(line, cells); err != nil {
					return err
				}
			}
		}
	}
}
