package idempotency

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"
)

// MemoryStore is a Store for tests. It forgets everything with its process, so it is no protection in production.
// The zero value is ready to use.
type MemoryStore struct {
	mutex   sync.Mutex
	entries map[Digest]memoryEntry
	sweepAt int // The size at which expired entries are next removed.
}

type memoryEntry struct {
	lease    Lease
	until    time.Time // The end of the lease, or once answered of the retention.
	response []byte
}

func (e memoryEntry) state() State {
	switch {
	case e.response != nil:
		return Answered
	case time.Now().Before(e.until):
		return Running
	case e.lease.Resumable:
		return Resumable
	}
	return Unresolved
}

func (e memoryEntry) expired() bool { return e.response != nil && !time.Now().Before(e.until) }

func (e memoryEntry) stuck() bool { return e.state() == Resumable || e.state() == Unresolved }

func (s *MemoryStore) live(id Digest) (memoryEntry, bool) {
	entry, found := s.entries[id]
	return entry, found && !entry.expired()
}

func (s *MemoryStore) heldBy(id Digest, owner [16]byte) (memoryEntry, bool) {
	entry, found := s.live(id)
	return entry, found && entry.lease.Owner == owner
}

func (s *MemoryStore) hold(lease Lease) {
	s.entries[lease.ID] = memoryEntry{lease: lease, until: time.Now().Add(lease.Duration)}
}

// Get implements Store.
func (s *MemoryStore) Get(_ context.Context, id Digest) (*Record, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	entry, found := s.live(id)
	if !found {
		return nil, nil
	}
	record := &Record{State: entry.state(), Fingerprint: entry.lease.Fingerprint, Owner: entry.lease.Owner}
	if record.State != Answered {
		return record, nil
	}
	record.Expires = entry.until
	return record, record.Response.UnmarshalBinary(slices.Clone(entry.response))
}

// Acquire implements Store.
func (s *MemoryStore) Acquire(_ context.Context, lease Lease) (bool, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if _, found := s.live(lease.ID); found {
		return false, nil
	}
	if s.entries == nil {
		s.entries = map[Digest]memoryEntry{}
	}
	// Sweeping at each doubling bounds memory at twice the live keys, with no goroutine to stop.
	if len(s.entries) >= s.sweepAt {
		maps.DeleteFunc(s.entries, func(_ Digest, entry memoryEntry) bool { return entry.expired() })
		s.sweepAt = 2 * len(s.entries)
	}
	s.hold(lease)
	return true, nil
}

// Resume implements Store.
func (s *MemoryStore) Resume(_ context.Context, lease Lease, previous [16]byte) (bool, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if entry, held := s.heldBy(lease.ID, previous); !held || entry.state() != Resumable {
		return false, nil
	}
	s.hold(lease)
	return true, nil
}

// Renew implements Store.
func (s *MemoryStore) Renew(_ context.Context, lease Lease) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if entry, held := s.heldBy(lease.ID, lease.Owner); !held || entry.state() == Answered {
		return ErrLeaseLost
	}
	s.hold(lease)
	return nil
}

// Complete implements Store.
func (s *MemoryStore) Complete(_ context.Context, lease Lease, response Response) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	entry, held := s.heldBy(lease.ID, lease.Owner)
	if !held {
		return ErrLeaseLost
	}
	if entry.state() != Answered {
		entry.response, _ = response.AppendBinary(nil)
		entry.until = time.Now().Add(lease.Retention)
		s.entries[lease.ID] = entry
	}
	return nil
}

// Release implements Store.
func (s *MemoryStore) Release(_ context.Context, lease Lease) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if entry, held := s.heldBy(lease.ID, lease.Owner); held && entry.state() != Answered {
		delete(s.entries, lease.ID)
	}
	return nil
}

// Stuck implements Store.
func (s *MemoryStore) Stuck(context.Context) iter.Seq2[Stuck, error] {
	return func(yield func(Stuck, error) bool) {
		s.mutex.Lock()
		entries := maps.Clone(s.entries)
		s.mutex.Unlock()
		for id, e := range entries {
			if e.stuck() && !yield(Stuck{ID: id, Request: e.lease.Request, Since: e.until, Resumable: e.lease.Resumable}, nil) {
				return
			}
		}
	}
}

// ReleaseStuck implements Store.
func (s *MemoryStore) ReleaseStuck(_ context.Context, id Digest) (bool, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if entry, found := s.entries[id]; !found || !entry.stuck() {
		return false, nil
	}
	delete(s.entries, id)
	return true, nil
}
