package sandbox

import (
	"crypto/sha256"
	"time"
)

type digest [16]byte

func digestOf(text string) digest {
	sum := sha256.Sum256([]byte(text))
	return digest(sum[:len(digest{})])
}

// storedReply is what the sandbox remembers under an idempotency key.
type storedReply struct {
	Request digest `json:"request"`
	AtMs    int64  `json:"at_ms"`
	Reply   reply  `json:"reply"`
}

type keyRecord struct {
	Digest digest      `json:"digest"`
	Stored storedReply `json:"stored"`
}

type keyStore struct {
	stored map[digest]storedReply
	// byAge lets expired keys be dropped without a scan.
	byAge   []keyAge
	running map[digest]bool
}

type keyAge struct {
	key  digest
	atMs int64
}

func newKeyStore() keyStore {
	return keyStore{stored: map[digest]storedReply{}, running: map[digest]bool{}}
}

func (k *keyStore) get(key digest, notBefore time.Time) (storedReply, bool) {
	stored, found := k.stored[key]
	return stored, found && stored.AtMs >= notBefore.UnixMilli()
}

func (k *keyStore) put(key digest, stored storedReply, notBefore time.Time) {
	k.stored[key] = stored
	k.byAge = append(k.byAge, keyAge{key, stored.AtMs})
	for len(k.byAge) > 0 && k.byAge[0].atMs < notBefore.UnixMilli() {
		if oldest := k.byAge[0]; k.stored[oldest.key].AtMs == oldest.atMs {
			delete(k.stored, oldest.key)
		}
		k.byAge = k.byAge[1:]
	}
}

func (k *keyStore) forgetAll() {
	clear(k.stored)
	k.byAge = nil
}
