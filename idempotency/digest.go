package idempotency

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
)

// Digest is the first half of a SHA-256 hash.
type Digest [16]byte

// KeyID is the name under which a key is stored. The path is the decoded one, without its query.
func KeyID(scope, method, path, key string) Digest { return digestOf(scope, method, path, key) }

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// MarshalText spells d as 32 hex digits.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText undoes MarshalText.
func (d *Digest) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(string(text))
	if err != nil || len(raw) != len(d) {
		return fmt.Errorf("%q is not an id of 32 hex digits", text)
	}
	*d = Digest(raw)
	return nil
}

func digestOf(fields ...string) Digest {
	joined := make([]byte, 0, 256)
	for _, field := range fields {
		joined = appendField(joined, field)
	}
	sum := sha256.Sum256(joined)
	return Digest(sum[:])
}

// appendField puts the length first, so that no two lists of fields read alike.
func appendField(to []byte, field string) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}
