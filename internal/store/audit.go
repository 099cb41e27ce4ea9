package store

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/semel/semel/internal/id"
)

// AuditRecord is a line of the audit log as users see it.
type AuditRecord struct {
	Position       string    `json:"position" doc:"Pass it as after= to read on from this record."`
	At             time.Time `json:"at"`
	Action         string    `json:"action" example:"payment.create"`
	Actor          string    `json:"actor" doc:"An API key's id, operator:NAME, processor, or semel."`
	Subject        string    `json:"subject,omitzero" doc:"The id of the payment or other object concerned."`
	RequestID      string    `json:"request_id,omitzero"`
	IdempotencyKey string    `json:"idempotency_key,omitzero"`
	Detail         string    `json:"detail,omitzero"`
}

// FormatRequestID spells a request's id for its response header, the logs and the audit log.
func FormatRequestID(requestID int64) string { return "req_" + strconv.FormatInt(requestID, 16) }

// AuditFilter selects audit records. Zero fields select everything.
type AuditFilter struct {
	After    Cursor
	Subject  id.ID
	From, To time.Time
	Limit    int
}

// AuditRecords reads a merchant's audit log, oldest first. Merchant 0 is the installation's own.
func (s *Store) AuditRecords(ctx context.Context, merchant int32, filter AuditFilter) ([]AuditRecord, error) {
	source, args := "semel.audit_records", []any{merchant, filter.After.Epoch, filter.After.Position, zeronull.Timestamptz(filter.From), zeronull.Timestamptz(filter.To), filter.Limit}
	if !filter.Subject.IsZero() {
		// OFFSET keeps the planner on the subject index.
		source, args = "(SELECT * FROM semel.audit_records WHERE subject = $7 OFFSET 0)", append(args, [16]byte(filter.Subject))
	}
	return Query(ctx, s.Pool, scanAuditRecord, `
		SELECT (SELECT semel.current_epoch()), position, at, action, actor, subject, request_id, coalesce(idempotency_key, ''), detail
		FROM `+source+` a
		WHERE merchant = $1 AND position > (SELECT semel.resume_position('audit_records', $1, $2, $3))
		  AND position > (SELECT semel.position_before('audit_records', 'at', $1, coalesce($4::timestamptz, '-infinity')))
		  AND position <= (SELECT semel.position_before('audit_records', 'at', $1, coalesce($5::timestamptz, 'infinity')))
		ORDER BY position LIMIT $6`, args...)
}

func scanAuditRecord(row pgx.CollectableRow) (AuditRecord, error) {
	var (
		record    AuditRecord
		cursor    Cursor
		subject   pgtype.UUID
		requestID pgtype.Int8
	)
	err := row.Scan(&cursor.Epoch, &cursor.Position, &record.At, &record.Action, &record.Actor, &subject, &requestID, &record.IdempotencyKey, &record.Detail)
	record.Position, record.At = cursor.String(), record.At.UTC()
	if subject.Valid {
		record.Subject = subjectPrefix(record.Action).Format(subject.Bytes)
	}
	if requestID.Valid {
		record.RequestID = FormatRequestID(requestID.Int64)
	}
	return record, err
}

// subjectPrefix reads the kind of a record's subject from its action, whose first word is the id's prefix, or
// "payment".
func subjectPrefix(action string) id.Prefix {
	if noun, _, _ := strings.Cut(action, "."); noun != "payment" {
		return id.Prefix(noun)
	}
	return id.Payment
}
