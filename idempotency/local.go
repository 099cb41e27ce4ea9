package idempotency

import (
	"encoding/binary"
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// flights lets the identical requests in one process go to the store one at a time.
type flights struct {
	mutex   sync.Mutex
	running map[flightKey]*flight
}

type flightKey struct{ id, fingerprint Digest }

// flight is the turn of the request that leads.
type flight struct {
	done   chan struct{} // Made by the first follower.
	answer *Record       // Set before done closes, if the leader learned it.
}

// join makes own the key's flight and returns nil, or else returns the flight to wait for.
func (f *flights) join(key flightKey, own *flight) *flight {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if leader := f.running[key]; leader != nil {
		if leader.done == nil {
			leader.done = make(chan struct{})
		}
		return leader
	}
	if f.running == nil {
		f.running = map[flightKey]*flight{}
	}
	f.running[key] = own
	return nil
}

func (f *flights) followed(own *flight) bool {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return own.done != nil
}

func (f *flights) leave(key flightKey) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if done := f.running[key].done; done != nil {
		close(done)
	}
	delete(f.running, key)
}

// recentIDs remembers, in 4 MiB, about the last million keys that had a record. A request for one of them reads the
// store before it tries to claim. A wrong guess either way costs one round trip and changes no answer.
type recentIDs [1 << 18][4]atomic.Uint32

func (r *recentIDs) slot(id Digest) (bucket *[4]atomic.Uint32, tag uint32) {
	return &r[binary.LittleEndian.Uint32(id[:])%uint32(len(r))], binary.LittleEndian.Uint32(id[4:]) | 1
}

func (r *recentIDs) has(id Digest) bool {
	bucket, tag := r.slot(id)
	for i := range bucket {
		if bucket[i].Load() == tag {
			return true
		}
	}
	return false
}

func (r *recentIDs) add(id Digest) {
	bucket, tag := r.slot(id)
	for i := range bucket {
		if bucket[i].Load() == tag || bucket[i].CompareAndSwap(0, tag) {
			return
		}
	}
	bucket[rand.IntN(len(bucket))].Store(tag)
}
