package attempt

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// grants keeps the holding of each remote claim that this process granted, for as long
// as the claim's lease lives.
type grants struct {
	mu      sync.Mutex
	byLease map[int64]*holding
}

// add takes a holding over. Its lease is the caller's from now on, who ends it.
func (g *grants) add(lease int64, held *holding) {
	held.disown()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byLease == nil {
		g.byLease = map[int64]*holding{}
	}
	g.byLease[lease] = held
}

func (g *grants) forget(life context.Context, lease int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if held := g.byLease[lease]; held != nil {
		delete(g.byLease, lease)
		held.release(life)
	}
}

func (g *grants) leases() []int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.byLease))
}
