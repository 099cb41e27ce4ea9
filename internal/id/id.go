// Package id makes the 16-byte, time-ordered identifiers that rows are stored under, and their public spelling.
package id

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"strings"
	"time"
)

// ID is 6 bytes of Unix milliseconds, 6 random bytes, and 4 bytes that are zero except in a Child.
// PostgreSQL stores it as a uuid.
type ID [16]byte

// Prefix names what an ID identifies, in its public spelling.
type Prefix string

// The prefixes of payments and their parts. Other packages declare their own.
const (
	Payment Prefix = "pay"
	Refund  Prefix = "ref"
	Event   Prefix = "evt"
	Saga    Prefix = "saga"
)

// Encoding is Crockford's base 32 in lower case: it sorts like its bytes and has no look-alike letters.
var Encoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// New returns a fresh ID that sorts at the given time.
func New(now time.Time) ID {
	id := Earliest(now)
	_, _ = rand.Read(id[6:12]) // It never fails.
	return id
}

// Earliest sorts before every ID made at or after the given time, so that a date filter is a range of IDs.
func Earliest(at time.Time) ID {
	var id ID
	binary.BigEndian.PutUint64(id[:8], uint64(min(max(at.UnixMilli(), 0), 1<<48-1))<<16)
	return id
}

// Time is when the ID was made.
func (id ID) Time() time.Time {
	return time.UnixMilli(int64(binary.BigEndian.Uint64(id[:8]) >> 16)).UTC()
}

// Child names the nth part of id, such as an event or a refund. Children sort directly after their parent, so one
// index finds them all. The salt tells apart two nth parts when a restore has lost the first.
func (id ID) Child(n, salt uint16) ID {
	binary.BigEndian.PutUint16(id[12:], n)
	binary.BigEndian.PutUint16(id[14:], salt)
	return id
}

// Parent undoes Child.
func (id ID) Parent() (parent ID, n uint16) {
	return id.Child(0, 0), binary.BigEndian.Uint16(id[12:])
}

// LastChild sorts after every child of id.
func (id ID) LastChild() ID { return id.Child(0xffff, 0xffff) }

// IsZero reports whether id is unset.
func (id ID) IsZero() bool { return id == ID{} }

// Format spells an ID for users, such as "pay_06f4…".
func (p Prefix) Format(id ID) string { return p.spell(id[:]) }

func (p Prefix) spell(raw []byte) string { return Spell(string(p)+"_", raw) }

// Spell is head followed by raw in Encoding.
func Spell(head string, raw []byte) string {
	return string(Encoding.AppendEncode(append(make([]byte, 0, 64), head...), raw))
}

// Parse undoes Format.
func (p Prefix) Parse(text string) (ID, error) {
	raw, err := Encoding.DecodeString(strings.TrimPrefix(text, string(p)+"_"))
	if err != nil || len(raw) != len(ID{}) || p.Format(ID(raw)) != text {
		return ID{}, fmt.Errorf("not an id of the form %s_ and 26 characters", p)
	}
	return ID(raw), nil
}

// ParseAny reads an ID of whatever prefix.
func ParseAny(text string) (ID, error) {
	prefix, _, _ := strings.Cut(text, "_")
	return Prefix(prefix).Parse(text)
}

// Token returns the prefix followed by so many random bytes, for names and secrets that need no order.
func (p Prefix) Token(size int) string {
	raw := make([]byte, size)
	_, _ = rand.Read(raw)
	return p.spell(raw)
}

// Before reports whether id sorts before other.
func (id ID) Before(other ID) bool { return bytes.Compare(id[:], other[:]) < 0 }

// Named returns the ID that always stands for name, such as that of a periodic job.
func Named(name string) ID {
	sum := sha256.Sum256([]byte(name))
	return ID(sum[:len(ID{})])
}
