package attempt

import (
	"errors"
	"sync"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// cache holds finished records that have been replayed. Only an erasure changes
// one, and that empties the cache. Of its two generations, the older is dropped whole when
// the newer reaches half of the limit.
type cache struct {
	limit int

	mu           sync.Mutex
	newer, older map[record.ID]*state.Record
	size         int
	// erased is state.Settings.ErasedThrough as of before any of its records was read.
	erased state.Position
}

// recordOverhead is roughly what a decoded record takes besides its text and response.
const recordOverhead = 768

func (c *cache) get(id record.ID, erased state.Position) *state.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	if erased != c.erased {
		c.newer, c.older, c.size, c.erased = nil, nil, 0, erased
	}
	if r := c.newer[id]; r != nil {
		return r
	}
	return c.older[id]
}

// put takes the erased that get was given before r was read.
func (c *cache) put(r *state.Record, erased state.Position) {
	size := recordOverhead + 2*(len(r.Stored)+len(r.Tenant)+len(r.Endpoint)+len(r.Key))
	// A key that is missing now may come with a reload.
	if size > c.limit/2 || errors.Is(r.ResponseErr, record.ErrNoKey) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.newer[r.ID] == r || erased != c.erased {
		return
	}
	if c.size += size; c.newer == nil || c.size > c.limit/2 {
		c.older, c.newer, c.size = c.newer, map[record.ID]*state.Record{}, size
	}
	c.newer[r.ID] = r
}
