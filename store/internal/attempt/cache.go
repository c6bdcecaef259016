package attempt

import (
	"sync"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// cache holds finished records that have been replayed. They never change, so it
// needs no invalidation. Of its two generations, the older is dropped whole when
// the newer reaches half of the limit.
type cache struct {
	limit int

	mu           sync.Mutex
	newer, older map[record.ID]*state.Record
	size         int
}

// recordOverhead is roughly what a decoded record takes besides its text and response.
const recordOverhead = 768

func (c *cache) get(id record.ID) *state.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.newer[id]; r != nil {
		return r
	}
	return c.older[id]
}

func (c *cache) put(r *state.Record) {
	size := recordOverhead + 2*(len(r.Stored)+len(r.Tenant)+len(r.Endpoint)+len(r.Key))
	if size > c.limit/2 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.newer[r.ID] == r {
		return
	}
	if c.size += size; c.newer == nil || c.size > c.limit/2 {
		c.older, c.newer, c.size = c.newer, map[record.ID]*state.Record{}, size
	}
	c.newer[r.ID] = r
}
