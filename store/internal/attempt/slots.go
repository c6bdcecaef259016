package attempt

import (
	"fmt"
	"sync"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Slots bounds how many of something a process holds, in all and per tenant.
type Slots struct {
	what string

	mu               sync.Mutex
	limit, perTenant int
	total            int
	byTenant         map[string]int
	draining         bool
	drained          chan struct{}
}

// NewSlots returns slots for what the words name, such as "open attempts".
func NewSlots(what string, limit, perTenant int) *Slots {
	return &Slots{what: what, limit: limit, perTenant: perTenant, byTenant: map[string]int{}, drained: make(chan struct{})}
}

// Limit changes the bounds. What is taken stays so, and counts against them.
func (s *Slots) Limit(limit, perTenant int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit, s.perTenant = limit, perTenant
}

func (s *Slots) take(tenant string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.draining:
		return state.ErrShuttingDown
	case s.byTenant[tenant] >= s.perTenant:
		return fmt.Errorf("%w: it has %d %s", record.ErrOverShare, s.perTenant, s.what)
	case s.total >= s.limit:
		return fmt.Errorf("%w: this process has too many %s", record.ErrOverloaded, s.what)
	}
	s.total++
	s.byTenant[tenant]++
	return nil
}

func (s *Slots) give(tenant string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byTenant[tenant]--; s.byTenant[tenant] == 0 {
		delete(s.byTenant, tenant)
	}
	if s.total--; s.total == 0 && s.draining {
		close(s.drained)
	}
}

// Count is how many are taken.
func (s *Slots) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.total
}

// Of is how many a tenant has taken.
func (s *Slots) Of(tenant string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byTenant[tenant]
}

// AtLimit returns the tenants that can take no more, with how many they have.
func (s *Slots) AtLimit() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	full := map[string]int{}
	for tenant, taken := range s.byTenant {
		if taken >= s.perTenant {
			full[tenant] = taken
		}
	}
	return full
}

// drain refuses every later take. The channel closes when all slots are back.
func (s *Slots) drain() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.draining && s.total == 0 {
		close(s.drained)
	}
	s.draining = true
	return s.drained
}
