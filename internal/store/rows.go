package store

import (
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// row is a composite value in PostgreSQL's binary form. Each change encodes its own rows, in its caller's
// goroutine, so that the few writers only join bytes.
type row []byte

// newRow starts a row in the change's spare memory. Rows are built one at a time, each ending with encoded.add.
func (e *encoded) newRow() row { return append(e.spare, 0, 0, 0, 0) }

// field starts the next field, whose length is -1 for null.
func (r row) field(oid uint32, length int) row {
	binary.BigEndian.PutUint32(r, binary.BigEndian.Uint32(r)+1)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(r, oid), uint32(length))
}

func (r row) null(oid uint32) row { return r.field(oid, -1) }

func (r row) int2(n int16) row {
	return binary.BigEndian.AppendUint16(r.field(pgtype.Int2OID, 2), uint16(n))
}

func (r row) int4(n int32) row {
	return binary.BigEndian.AppendUint32(r.field(pgtype.Int4OID, 4), uint32(n))
}

func (r row) int8(n int64) row {
	return binary.BigEndian.AppendUint64(r.field(pgtype.Int8OID, 8), uint64(n))
}

func (r row) boolean(b bool) row {
	if b {
		return append(r.field(pgtype.BoolOID, 1), 1)
	}
	return append(r.field(pgtype.BoolOID, 1), 0)
}

func (r row) uuid(u [16]byte) row { return append(r.field(pgtype.UUIDOID, len(u)), u[:]...) }

func (r row) text(s string) row { return append(r.field(pgtype.TextOID, len(s)), s...) }

// bytes writes a bytea, json or text field; nil is null.
func (r row) bytes(oid uint32, b []byte) row {
	if b == nil {
		return r.null(oid)
	}
	return append(r.field(oid, len(b)), b...)
}

// The methods below write null for a zero value.

func (r row) optionalInt4(n int32) row {
	if n == 0 {
		return r.null(pgtype.Int4OID)
	}
	return r.int4(n)
}

func (r row) optionalInt8(n int64) row {
	if n == 0 {
		return r.null(pgtype.Int8OID)
	}
	return r.int8(n)
}

func (r row) optionalUUID(u [16]byte) row {
	if u == [16]byte{} {
		return r.null(pgtype.UUIDOID)
	}
	return r.uuid(u)
}

func (r row) optionalText(s string) row {
	if s == "" {
		return r.null(pgtype.TextOID)
	}
	return r.text(s)
}

func (r row) optionalTime(t time.Time) row {
	if t.IsZero() {
		return r.null(pgtype.TimestamptzOID)
	}
	const microsTo2000 = 946_684_800_000_000
	return binary.BigEndian.AppendUint64(r.field(pgtype.TimestamptzOID, 8), uint64(t.UnixMicro()-microsTo2000))
}

// setInt4 overwrites the nth of the int4 fields that a row starts with.
func (r row) setInt4(nth int, n int32) {
	const count, header, size = 4, 8, 4
	binary.BigEndian.PutUint32(r[count+nth*(header+size)+header:], uint32(n))
}

// compositeOID stands for any of our row types. PostgreSQL knows that the numbers of such types differ between
// databases, and since version 14 goes by the parameter's declared type.
const compositeOID = 16384

// appendArray appends a one-dimensional array in binary form.
func appendArray(to []byte, oid uint32, elements []part) []byte {
	for _, word := range [...]uint32{1, 0, oid, uint32(len(elements)), 1} { // Dimensions, nulls, type, length, first index.
		to = binary.BigEndian.AppendUint32(to, word)
	}
	for i := range elements {
		element := elements[i].row
		to = append(binary.BigEndian.AppendUint32(to, uint32(len(element))), element...)
	}
	return to
}
