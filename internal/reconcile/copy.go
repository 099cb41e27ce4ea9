package reconcile

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/id"
)

// copyData is rows in the binary form of COPY. pgx's own encoding plans every value afresh, which took a fifth of
// an import's time in this process. A zero id, an empty text and an empty list are written as null.
type copyData []byte

func (c copyData) begin() copyData {
	return append(c[:0], "PGCOPY\n\xff\r\n\x00\x00\x00\x00\x00\x00\x00\x00\x00"...)
}

func (c copyData) row(columns uint16) copyData { return binary.BigEndian.AppendUint16(c, columns) }

func (c copyData) end() copyData { return c.row(math.MaxUint16) }

func (c copyData) word(n int) copyData { return binary.BigEndian.AppendUint32(c, uint32(n)) }

func (c copyData) null() copyData { return c.word(-1) }

func (c copyData) int4(n int32) copyData { return c.word(4).word(int(n)) }

func (c copyData) int8(n int64) copyData { return binary.BigEndian.AppendUint64(c.word(8), uint64(n)) }

func (c copyData) optionalInt8(n int64) copyData {
	if n == 0 {
		return c.null()
	}
	return c.int8(n)
}

func (c copyData) boolean(b bool) copyData {
	if b {
		return append(c.word(1), 1)
	}
	return append(c.word(1), 0)
}

func (c copyData) time(t time.Time) copyData {
	const microsTo2000 = 946_684_800_000_000
	return c.int8(t.UnixMicro() - microsTo2000)
}

func (c copyData) uuid(value id.ID) copyData {
	if value.IsZero() {
		return c.null()
	}
	return append(c.word(len(value)), value[:]...)
}

func (c copyData) text(s string) copyData {
	if s == "" {
		return c.null()
	}
	return append(c.word(len(s)), s...)
}

func (c copyData) texts(list []string) copyData {
	if len(list) == 0 {
		return c.null()
	}
	array := copyData{}.word(1).word(0).word(pgtype.TextOID).word(len(list)).word(1) // Dimensions, nulls, type, length, first index.
	for _, s := range list {
		array = append(array.word(len(s)), s...)
	}
	return append(c.word(len(array)), array...)
}
