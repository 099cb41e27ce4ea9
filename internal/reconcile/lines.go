package reconcile

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/statement"
)

// Stored text is cut to so many bytes, which also keeps an index's rows within PostgreSQL's limit.
const longestName, longestText = 500, 1000

// row is a line on its way into or out of semel.statement_lines.
type row struct {
	statement.Line
	key, statement id.ID
	processor      int32
	payment        id.ID
	record         *match.Record
	verdict        match.Verdict

	twin id.ID
	past match.Past

	// earlier is what an earlier import stored under the line's key. The line is known if that has the same amounts,
	// and otherwise corrects it.
	earlier         stored
	known, corrects bool
}

func newRow(merchant int32, line statement.Line) row {
	r := row{Line: line, key: id.ID(line.Key)}
	binary.BigEndian.PutUint32(r.key[12:], binary.BigEndian.Uint32(r.key[12:])^uint32(merchant))
	if line.Repeat > 0 {
		r.key = hash(r.key, line.Repeat)
	}
	for _, name := range []*string{&r.ID, &r.Payout, &r.OrderID, &r.PaymentID, &r.ChargeID, &r.OperationID} {
		*name = cut(*name, longestName)
	}
	return r
}

func cut(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "")
}

// hash names a row by what makes it the one it is. Its results are stored.
func hash(parts ...any) id.ID { return id.Named(fmt.Sprintln(parts...)) }

const copyLinesSQL = `COPY semel.statement_lines (
	key, statement, payment, entry, at, gross, fee, merchant, processor, number, repeat, series, utc_offset, date_only, zone_unknown,
	unsettled, level, kind, state, currency, payout, line_id, paid, paid_currency,
	format, account, reference, operation, order_id, payment_id, charge_id, operation_id, text, refs
) FROM STDIN (FORMAT binary)`

// copyLines stores new lines, and returns its buffer for the next ones.
func copyLines(ctx context.Context, tx pgx.Tx, merchant int32, rows []*row, c copyData) (copyData, error) {
	const columns = 34
	c = c.begin()
	for _, r := range rows {
		_, offset := r.Time.Zone()
		c = c.row(columns).uuid(r.key).uuid(r.statement).uuid(r.payment).optionalInt8(r.verdict.Entry).time(r.Time).int8(r.Gross).int8(r.Fee).
			int4(merchant).int4(r.processor).int4(int32(r.Number)).int4(int32(r.Repeat)).int4(int32(r.Series)).int4(int32(offset)).
			boolean(r.DateOnly).boolean(r.ZoneUnknown).boolean(r.Unsettled).text(string(r.Level)).text(string(r.Kind)).
			text(string(r.verdict.State)).text(string(r.Currency)).text(r.Payout).text(r.ID).
			optionalInt8(r.Original.Amount).text(string(r.Original.Currency))
		names := &r.Line
		if r.verdict.State == match.Matched || r.verdict.State == match.Relisted {
			names = &nameless
		}
		c = c.text(string(names.Format)).text(cut(pan.Redact(names.Account), longestName)).
			text(names.Reference).text(names.Operation).text(names.OrderID).text(names.PaymentID).text(names.ChargeID).
			text(names.OperationID).text(cut(pan.Redact(names.Text), longestText)).texts(redacted(names.References))
	}
	c = c.end()
	_, err := tx.Conn().PgConn().CopyFrom(ctx, bytes.NewReader(c), copyLinesSQL)
	return c, err
}

var nameless statement.Line

func redacted(texts []string) (safe []string) {
	for _, text := range texts {
		safe = append(safe, cut(pan.Redact(text), longestName))
	}
	return safe
}

const selectLines = `
	SELECT key, statement, coalesce(payment, ` + noID + `), coalesce(entry, 0), at, gross, fee, processor, number, repeat, series,
	       utc_offset, date_only, zone_unknown, unsettled, level, kind, state, currency, coalesce(payout, ''), coalesce(line_id, ''),
	       coalesce(paid, 0), coalesce(paid_currency, ''), coalesce(twin, ` + noID + `), coalesce(format, ''), coalesce(account, ''),
	       coalesce(reference, ''), coalesce(operation, ''), coalesce(order_id, ''), coalesce(payment_id, ''), coalesce(charge_id, ''),
	       coalesce(operation_id, ''), coalesce(text, ''), refs, posted, doubted IS TRUE
	FROM semel.statement_lines `

func scanLine(source pgx.CollectableRow) (*row, error) {
	var r row
	var offset int
	err := source.Scan(raw(&r.key), raw(&r.statement), raw(&r.payment), &r.verdict.Entry, &r.Time, &r.Gross, &r.Fee, &r.processor,
		&r.Number, &r.Repeat, &r.Series, &offset, &r.DateOnly, &r.ZoneUnknown, &r.Unsettled, &r.Level, &r.Kind, &r.verdict.State,
		&r.Currency, &r.Payout, &r.ID, &r.Original.Amount, &r.Original.Currency, raw(&r.twin), &r.Format, &r.Account,
		&r.Reference, &r.Operation, &r.OrderID, &r.PaymentID, &r.ChargeID, &r.OperationID, &r.Text, &r.References, &r.past.Posted, &r.past.Doubted)
	r.past.Entry = r.verdict.Entry
	r.Time, r.Net = r.Time.In(time.FixedZone("", offset)), r.Gross-r.Fee
	return &r, err
}

// posted is the column of that name. A state that agrees with the books tells by itself what they have.
func (r *row) posted() []match.Posting {
	if r.verdict.State == match.Differs || r.verdict.State == match.Resolved {
		return r.past.Posted
	}
	return nil
}

// judge gives a processor's line its verdict, and its payment if it has one.
func (r *row) judge(matcher *match.Matcher) {
	if r.verdict = matcher.Judge(&r.Line, r.record, r.past); r.record != nil {
		r.payment, r.processor = r.record.ID, cmp.Or(r.record.Processor, r.processor)
	}
}
