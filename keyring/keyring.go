// Package keyring encrypts values at rest with XChaCha20-Poly1305, whose random nonces are safe for billions of
// messages. The first key of a ring encrypts and every key decrypts, so keys rotate without downtime.
package keyring

import (
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"
)

// KeyID names a key without revealing it. Every sealed value starts with one.
type KeyID [4]byte

const headerSize = len(KeyID{}) + chacha20poly1305.NonceSizeX

var (
	// ErrUnknownKey means that a value was sealed with a key that the ring lacks.
	ErrUnknownKey = errors.New("sealed with an encryption key that is not in the key ring")
	// ErrCorrupt means that a value was altered, or belongs to another row.
	ErrCorrupt = errors.New("sealed value is corrupt or belongs elsewhere")
)

// Ring is a set of keys. It is safe for concurrent use.
type Ring struct {
	ids     []KeyID
	ciphers map[KeyID]cipher.AEAD
}

// Generate returns a new key in the form that Parse reads.
func Generate() string {
	key := make([]byte, chacha20poly1305.KeySize)
	_, _ = rand.Read(key) // It never fails.
	return base64.StdEncoding.EncodeToString(key)
}

// Parse reads comma-separated keys, each the base64 of 32 bytes. Its errors never quote a key.
func Parse(keys string) (*Ring, error) {
	ring := &Ring{ciphers: map[KeyID]cipher.AEAD{}}
	for i, text := range strings.Split(keys, ",") {
		key, decodeErr := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
		aead, err := chacha20poly1305.NewX(key)
		if decodeErr != nil || err != nil {
			return nil, fmt.Errorf("encryption key %d is not the base64 of 32 bytes; make one with: openssl rand -base64 32", i+1)
		}
		digest := sha256.Sum256(append([]byte("semel key id"), key...))
		id := KeyID(digest[:len(KeyID{})])
		ring.ids = append(ring.ids, id)
		ring.ciphers[id] = aead
	}
	return ring, nil
}

// IDs lists the keys, the one that encrypts first.
func (r *Ring) IDs() []KeyID { return r.ids }

// Seal encrypts plain and binds it to row: Open fails under any other.
func (r *Ring) Seal(plain, row []byte) []byte {
	room := make([]byte, 0, headerSize+len(plain)+chacha20poly1305.Overhead)
	return r.AppendSealed(room, row, func(to []byte) []byte { return append(to, plain...) })
}

// AppendSealed appends the sealed form of whatever appendPlain appends. It encrypts in place, so it allocates nothing
// if to has room.
func (r *Ring) AppendSealed(to, row []byte, appendPlain func([]byte) []byte) []byte {
	nonceAt, plainAt := len(to)+len(KeyID{}), len(to)+headerSize
	to = appendPlain(append(append(to, r.ids[0][:]...), make([]byte, chacha20poly1305.NonceSizeX)...))
	nonce := to[nonceAt:plainAt]
	_, _ = rand.Read(nonce)
	return r.ciphers[r.ids[0]].Seal(to[:plainAt], nonce, to[plainAt:], row)
}

// Open undoes Seal.
func (r *Ring) Open(sealed, row []byte) ([]byte, error) {
	if len(sealed) < headerSize {
		return nil, ErrCorrupt
	}
	id := KeyID(sealed[:len(KeyID{})])
	aead, known := r.ciphers[id]
	if !known {
		return nil, fmt.Errorf("%w (key id %x)", ErrUnknownKey, id)
	}
	plain, err := aead.Open(nil, sealed[len(id):headerSize], sealed[headerSize:], row)
	if err != nil {
		return nil, ErrCorrupt
	}
	return plain, nil
}
