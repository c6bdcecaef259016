package observe

import (
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// Routes come from settings or code, so there are few. Should a program pass paths instead,
// all past maxRoutes share the label otherRoutes.
const (
	maxRoutes   = 500
	otherRoutes = "other"
)

// plainOutcomes are the outcomes besides errorOutcomes that every route has from the start.
var plainOutcomes = []string{"executed", "no_effect", "unknown", "replayed", "claimed", "unavailable", "tenant_unavailable"}

// requests is idem_requests_total.
type requests struct {
	*prometheus.CounterVec
	// labels has each known route's label. Only a new route takes mu.
	labels sync.Map
	mu     sync.Mutex
	routes int
}

func newRequests() *requests {
	r := &requests{CounterVec: prometheus.NewCounterVec(
		prometheus.CounterOpts{Name: "idem_requests_total", Help: "Protected requests, by how they ended and by their route's pattern."},
		[]string{"outcome", "route"},
	)}
	r.label("")
	return r
}

// label returns a route's label. A new route gets its series at 0, which lets rate() see their
// first increment.
func (r *requests) label(route string) string {
	if label, known := r.labels.Load(route); known {
		return label.(string)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.routes > maxRoutes {
		return otherRoutes
	}
	label := strings.ToValidUTF8(route, "\uFFFD") // Prometheus panics on any other.
	if _, known := r.labels.LoadOrStore(route, label); !known {
		r.routes++
	}
	for _, outcome := range plainOutcomes {
		r.WithLabelValues(outcome, label)
	}
	for _, outcome := range errorOutcomes {
		r.WithLabelValues(outcome.label, label)
	}
	return label
}
