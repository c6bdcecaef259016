package tiers

import (
	"context"
	"fmt"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

const (
	// SharesInterval is how often to call Shares.Update.
	SharesInterval = time.Second
	// A tenant that holds less than minHolding is forgotten, which bounds how many are known.
	minHolding = 16 << 10
	// recordOverhead is roughly what a record takes in etcd besides its response.
	recordOverhead = 512
	// Past stalledLag seconds of lag, responses are taken not to leave etcd.
	stalledLag = 10
	// A tenant's responses in one process stand for those in up to maxPeers like it.
	maxPeers = 16
)

// OpenWork tells how much unfinished work tenants have in this process.
type OpenWork interface {
	Of(tenant string) int
	// AtLimit returns the tenants that may have no more, with how much that is.
	AtLimit() map[string]int
}

// Shares is the door for new keys. It keeps one tenant from filling etcd for the others.
//
// Each process knows what it has written for each tenant, and the census knows their dead
// letters. They publish the notable figures, and every process judges by the sums: see
// state.Usage.
type Shares struct {
	monitor *Monitor
	// stay is about how long a finished record stays in etcd.
	stay time.Duration
	open []OpenWork

	mu  sync.Mutex
	own map[string]*holding
	// others has the sums of what is published elsewhere.
	others atomic.Pointer[map[string]state.Usage]

	overShare atomic.Int64

	// Only Update uses these.
	published bool
	refused   map[string]bool
}

// holding is what one tenant has written through this process, in bytes.
type holding struct {
	// recent fades as records leave etcd. typical is a moving mean of responses' sizes, and
	// reserved what the room has set aside for the tenant's open work.
	recent, typical, reserved int64
}

// large reports whether the tenant's responses count for more than the room expects of any.
func (h *holding) large() bool { return h.typical >= minHolding }

// NewShares returns shares that know of no tenant yet.
func NewShares(m *Monitor, stay time.Duration, open ...OpenWork) *Shares {
	s := &Shares{monitor: m, stay: stay, open: open, own: map[string]*holding{}}
	s.others.Store(&map[string]state.Usage{})
	return s
}

// NoteResponse takes the stored size of one more response.
func (s *Shares) NoteResponse(tenant string, size int) {
	if !state.HasShare(tenant) || size < minHolding {
		s.monitor.NoteResponse(size) // One tenant's large responses say nothing of another's.
	}
	if !state.HasShare(tenant) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.own[tenant]
	if h == nil {
		h = &holding{typical: int64(size)}
		s.own[tenant] = h
	}
	h.recent, h.typical = h.recent+int64(size)+recordOverhead, h.typical+(int64(size)-h.typical)/8
}

// expected is what a tenant's open work will add, beyond what the room expects of any.
func (s *Shares) expected(tenant string, h *holding) (bytes int64) {
	if h.large() {
		for _, open := range s.open {
			bytes += h.typical * int64(open.Of(tenant))
		}
	}
	return bytes
}

// nextResponse is what one more key would add to expected.
func (s *Shares) nextResponse(tenant string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.own[tenant]; h != nil && h.large() {
		return h.typical
	}
	return 0
}

// Admit returns why no new work of a tenant may start under the given settings.
func (s *Shares) Admit(settings *state.Settings, tenant string) error {
	if state.HasShare(tenant) {
		if err := s.overdrawn(tenant); err != nil {
			return err
		}
	}
	return s.monitor.Admit(settings)
}

func (s *Shares) overdrawn(tenant string) error {
	usage := (*s.others.Load())[tenant]
	taken, quota := s.monitor.taken()
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.own[tenant]
	if h != nil {
		expected := s.expected(tenant, h)
		usage.ResponseBytes, taken = usage.ResponseBytes+h.recent+expected, taken+expected-h.reserved
	}
	if !usage.Notable(quota) {
		return nil
	}
	usage.Tenant = []byte(tenant)
	reason := usage.Overdrawn(taken, quota)
	if reason == "" {
		return nil
	}
	err := fmt.Errorf("%w: %s", record.ErrOverShare, reason)
	// A tenant that is only busy waits for eviction. One with large responses does not, since
	// each of its waiting claims would count as one more to expect. A process that has had little
	// of the tenant's load can't tell which it is.
	if h != nil && !h.large() && h.recent >= usage.ResponseBytes/maxPeers && usage.Evictable(quota) {
		return state.Mark(err, state.ErrPassing)
	}
	return err
}

// Update publishes this process's figures and reads the others'. What fails is left to the
// next call. Only one goroutine calls it.
func (s *Shares) Update(ctx context.Context) {
	own := s.age()
	term, err := s.monitor.owner.Term()
	if err != nil {
		return
	}
	sums, err := s.monitor.pair.Hot.Figures.Usage(ctx, term.Owner().Lease)
	if err != nil {
		return
	}
	s.others.Store(new(maps.Clone(sums)))
	for _, u := range own {
		sums[string(u.Tenant)] = sums[string(u.Tenant)].Plus(u)
	}
	refused := map[string]bool{}
	taken, quota := s.monitor.taken()
	for tenant, u := range sums {
		// Admit counts the key that asks, so a tenant is refused one response short of its share.
		next := s.nextResponse(tenant)
		u.ResponseBytes += next
		if reason := u.Excess(taken+next, quota); reason != "" {
			own = append(own, state.Usage{Tenant: u.Tenant, Refused: reason})
			if refused[tenant] = true; !s.refused[tenant] {
				s.monitor.pair.Log.Warn("a tenant is past its share, and its new keys wait or are refused", "tenant", tenant, "reason", reason)
			}
		}
	}
	s.refused = refused
	s.overShare.Store(int64(len(refused)))
	if (len(own) > 0 || s.published) && s.monitor.owner.PublishUsage(ctx, term, own) == nil {
		s.published = len(own) > 0
	}
}

// age lets one interval pass, and returns the notable tenants.
func (s *Shares) age() (notable []state.Usage) {
	kept := math.Exp(-SharesInterval.Seconds() / s.stay.Seconds())
	if s.monitor.Lag() > stalledLag {
		kept = 1
	}
	for _, open := range s.open {
		for tenant, limit := range open.AtLimit() {
			notable = append(notable, state.Usage{Tenant: []byte(tenant), Limit: limit})
		}
	}
	_, quota := s.monitor.taken()
	var reserved int64
	s.mu.Lock()
	defer s.mu.Unlock()
	for tenant, h := range s.own {
		h.recent, h.reserved = int64(kept*float64(h.recent)), s.expected(tenant, h)
		reserved += h.reserved
		if u := (state.Usage{ResponseBytes: h.recent + h.reserved}); u.ResponseBytes < minHolding {
			delete(s.own, tenant)
		} else if u.Notable(quota) {
			u.Tenant = []byte(tenant)
			notable = append(notable, u)
		}
	}
	s.monitor.forTenants.Store(reserved)
	return notable
}

// OverShare counts the tenants that are past their share.
func (s *Shares) OverShare() int { return int(s.overShare.Load()) }
