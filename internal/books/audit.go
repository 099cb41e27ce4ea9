package books

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/store"
)

func (b *Books) eachAuditRecord(ctx context.Context, merchant int32, filter store.AuditFilter, each func(*store.AuditRecord) error) error {
	filter.Limit = exportPage
	return eachRow(filter.After, func(after store.Cursor) ([]store.AuditRecord, error) {
		filter.After = after
		return b.store.AuditRecords(ctx, merchant, filter)
	}, func(record *store.AuditRecord) string { return record.Position }, each)
}

// ExportAuditJSON writes one JSON object a line, whatever the filter's Limit.
func (b *Books) ExportAuditJSON(ctx context.Context, w io.Writer, merchant int32, filter store.AuditFilter) error {
	buffered := bufio.NewWriter(w)
	out := jsontext.NewEncoder(buffered)
	err := b.eachAuditRecord(ctx, merchant, filter, func(record *store.AuditRecord) error { return json.MarshalEncode(out, record) })
	return cmp.Or(err, buffered.Flush())
}

// ExportAuditCSV is ExportAuditJSON for a spreadsheet.
func (b *Books) ExportAuditCSV(ctx context.Context, w io.Writer, merchant int32, filter store.AuditFilter) error {
	out := csv.NewWriter(w)
	_ = out.Write([]string{"position", "at", "action", "actor", "subject", "request_id", "idempotency_key", "detail"})
	err := b.eachAuditRecord(ctx, merchant, filter, func(r *store.AuditRecord) error {
		return out.Write([]string{r.Position, r.At.Format(time.RFC3339Nano), r.Action, Cell(r.Actor), r.Subject, r.RequestID, Cell(r.IdempotencyKey), Cell(r.Detail)})
	})
	out.Flush()
	return cmp.Or(err, out.Error())
}
