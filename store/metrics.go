package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// scrapeTimeout bounds the read of etcd that a scrape makes.
const scrapeTimeout = 2 * time.Second

// errorOutcomes labels idem_requests_total. Any other error is "unavailable".
var errorOutcomes = []struct {
	err   error
	label string
}{
	{ErrMismatch, "mismatch"}, {ErrInFlight, "in_flight"}, {ErrInDoubt, "in_doubt"},
	{ErrResponseExpired, "expired"}, {ErrResponseNotKept, "not_kept"},
	{ErrNotStarted, "not_started"}, {ErrOverloaded, "overloaded"}, {ErrInvalid, "invalid"},
}

// No label holds a key, a tenant or a path.
type metrics struct {
	requests, verdicts       *prometheus.CounterVec
	claimFailures, conflicts prometheus.Counter
	lockHold, wait           prometheus.Histogram
	archiveLag               prometheus.Gauge

	registerer prometheus.Registerer
	registered []prometheus.Collector
}

func newMetrics(r *Runner) (*metrics, error) {
	counter := func(name, help string) prometheus.CounterOpts { return prometheus.CounterOpts{Name: name, Help: help} }
	seconds := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2, 18)})
	}
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	m := &metrics{
		requests:      prometheus.NewCounterVec(counter("idem_requests_total", "Protected requests, by how they ended."), []string{"outcome"}),
		verdicts:      prometheus.NewCounterVec(counter("idem_reconciles_total", "Questions to reconcilers, by answer."), []string{"reconciler", "answer"}),
		claimFailures: prometheus.NewCounter(counter("idem_claim_failures_total", "Claims refused because the store was unavailable or overloaded.")),
		conflicts:     prometheus.NewCounter(counter("idem_conflicts_total", "Attempts that succeeded after another had taken their key.")),
		lockHold:      seconds("idem_lock_hold_seconds", "Time from winning a claim to storing its verdict."),
		wait:          seconds("idem_wait_seconds", "Time that duplicates waited for a running attempt."),
		archiveLag: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "idem_archive_lag_seconds", Help: "Age of the oldest record that this process finished and the archive lacks.",
		}),
		registerer: r.cfg.Registerer,
	}
	// Series that exist from the start make rate() see their first increment.
	for _, outcome := range []string{"executed", "no_effect", "unknown", "replayed", "claimed", "unavailable"} {
		m.requests.WithLabelValues(outcome)
	}
	for _, outcome := range errorOutcomes {
		m.requests.WithLabelValues(outcome.label)
	}
	if m.registerer == nil {
		return m, nil
	}
	for _, c := range []prometheus.Collector{
		m.requests, m.verdicts, m.claimFailures, m.conflicts, m.lockHold, m.wait, m.archiveLag,
		gauge("idem_dead_letters", "Open IN_DOUBT records in the whole store. NaN if etcd can't be read.", r.countDeadLetters),
		gauge("idem_open_attempts", "Attempts that this process has claimed and not yet stored.", func() float64 { return float64(r.attempts.count()) }),
		gauge("idem_distrusted_routes", "Routes on which a fencing reconciler's \"no effect\" is not believed.", func() float64 { return float64(len(r.store.meta.Load().Distrusted)) }),
		gauge("idem_waiters", "Duplicates waiting in this process.", func() float64 { return float64(r.waiters.count()) }),
		gauge("idem_etcd_quota_used_ratio", "Share of etcd's quota in use. New keys are refused from 0.8.", func() float64 {
			if reading := r.space.reading.Load(); reading != nil {
				return float64(reading.inUse) / float64(reading.quota)
			}
			return math.NaN()
		}),
	} {
		if err := m.registerer.Register(c); err != nil {
			m.unregister()
			return nil, fmt.Errorf("register metrics: %w", err)
		}
		m.registered = append(m.registered, c)
	}
	return m, nil
}

func (m *metrics) unregister() {
	for _, c := range m.registered {
		m.registerer.Unregister(c)
	}
}

func (m *metrics) count(res Result, err error) {
	if !errors.Is(err, ErrNotStarted) {
		m.requests.WithLabelValues(outcomeLabel(res, err)).Inc()
	}
}

func outcomeLabel(res Result, err error) string {
	switch {
	case err != nil:
		for _, outcome := range errorOutcomes {
			if errors.Is(err, outcome.err) {
				return outcome.label
			}
		}
		return "unavailable"
	case res.Replayed:
		return "replayed"
	case res.State == Processing:
		return "claimed"
	}
	return res.Outcome.String()
}

// CountRequest adds to idem_requests_total a request that reached neither Do nor
// Claim, which count their own. outcome must come from a small, fixed set.
func (r *Runner) CountRequest(outcome string) { r.metrics.requests.WithLabelValues(outcome).Inc() }

func (r *Runner) countDeadLetters() float64 {
	ctx, cancel := context.WithTimeout(r.life, scrapeTimeout)
	defer cancel()
	_, deadLetters, err := r.store.countOpen(ctx)
	if err != nil {
		return math.NaN()
	}
	return float64(deadLetters)
}
