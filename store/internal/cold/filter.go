package cold

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// FilterTrust is how long a filter answers after the archive was seen to be as the filter knows it.
// So a process that was paused, or whose archive hangs, goes back to asking the archive.
const FilterTrust = 2 * time.Second

// KeyHash is the part of an id that depends on its key alone.
type KeyHash [8]byte

// filter knows which keys an archive does not have, so that a new key needs no query. It is one
// look-up, made ahead of time for every id: the claim's guard treats its answer as it treats that
// of any look-up whose write was slow to follow.
//
// Only the process that copies to the archive keeps one, since it knows what is added.
type filter struct {
	// version is that of the settings. A restore, which adds rows without copying them, changes it.
	version state.Version
	// asked counts the look-ups since the last build.
	asked atomic.Int64

	mu sync.RWMutex
	// keys is nil until the first build. It has every key that the archive got up to through, unless
	// damage to the index that it was listed from hid some.
	keys    *bloom
	through state.Position
	listed  Edition
	// seen is the index that the archive had at seenAt.
	seen   Edition
	seenAt time.Time
	// While building, meanwhile gathers the keys that are copied.
	building  bool
	meanwhile []KeyHash
}

// lacks reports whether the archive had none of a request's records, and how far it reached then.
// It may be called on nil.
func (f *filter) lacks(s *state.Settings, id record.ID, need state.Need) (through state.Position, sure bool) {
	if f == nil || !need.Guarded || need.Primary || s.Version != f.version {
		return 0, false
	}
	f.asked.Add(1)
	f.mu.RLock()
	defer f.mu.RUnlock()
	if !f.current() || f.through < need.Through || time.Since(f.seenAt) > FilterTrust || f.keys.mayHave(KeyHash(id.KeyPrefix())) {
		return 0, false
	}
	for i := range need.Spans {
		if f.keys.mayHave(KeyHash(need.Spans[i].ID.KeyPrefix())) {
			return 0, false
		}
	}
	return f.through, true
}

// note takes a batch that the archive has committed. It may be called on nil.
func (f *filter) note(b *Batch) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range b.Rows {
		key := KeyHash(b.Rows[i].ID.KeyPrefix())
		if f.keys != nil {
			f.keys.add(key)
		}
		if f.building {
			f.meanwhile = append(f.meanwhile, key)
		}
	}
	// After a batch that it has not seen, the filter vouches for nothing newer.
	if f.through == state.Position(b.From) {
		f.through = state.Position(b.Through)
	}
}

// confirm takes how far the archive reached, and which index it had, at a time or after it.
func (f *filter) confirm(through state.Position, index Edition, at time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if through == f.through && at.After(f.seenAt) {
		f.seen, f.seenAt = index, at
	}
}

// current reports whether the filter was built from the archive's present index. The caller holds mu.
func (f *filter) current() bool { return f.keys != nil && f.listed == f.seen }

// serves reports whether the filter is current, and still has room.
func (f *filter) serves() bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.current() && !f.keys.full()
}

// replace takes new keys from read, which has to find all that the archive got up to through.
// Whatever is copied after that is gathered meanwhile.
func (f *filter) replace(read func(through state.Position) (*bloom, Edition, error)) error {
	f.mu.Lock()
	through := f.through
	f.building = true
	f.mu.Unlock()

	keys, index, err := read(through)

	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		for _, key := range f.meanwhile {
			keys.add(key)
		}
		f.keys, f.listed = keys, index
	}
	f.building, f.meanwhile = false, nil
	return err
}
