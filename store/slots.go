package store

import (
	"fmt"
	"sync"
)

// slots bounds how many of something a process holds, in all and per tenant.
type slots struct {
	what             string
	limit, perTenant int

	mu       sync.Mutex
	total    int
	byTenant map[string]int
	draining bool
	drained  chan struct{}
}

func newSlots(what string, limit, perTenant int) *slots {
	return &slots{what: what, limit: limit, perTenant: perTenant, byTenant: map[string]int{}, drained: make(chan struct{})}
}

func (s *slots) take(tenant string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.draining:
		return errShuttingDown
	case s.byTenant[tenant] >= s.perTenant:
		return fmt.Errorf("%w: this tenant has %d %s", ErrOverloaded, s.perTenant, s.what)
	case s.total >= s.limit:
		return fmt.Errorf("%w: this process has too many %s", ErrOverloaded, s.what)
	}
	s.total++
	s.byTenant[tenant]++
	return nil
}

func (s *slots) give(tenant string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byTenant[tenant]--; s.byTenant[tenant] == 0 {
		delete(s.byTenant, tenant)
	}
	if s.total--; s.total == 0 && s.draining {
		close(s.drained)
	}
}

func (s *slots) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.total
}

// drain refuses every later take. The channel closes when all slots are back.
func (s *slots) drain() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.draining && s.total == 0 {
		close(s.drained)
	}
	s.draining = true
	return s.drained
}
