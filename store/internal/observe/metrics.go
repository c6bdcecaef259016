// Package observe has the store's metrics and spans. No label or attribute holds a key,
// a tenant or a caller's path.
package observe

import (
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// errorOutcomes labels idem_requests_total. Any other error is "unavailable".
var errorOutcomes = []struct {
	err   error
	label string
}{
	{record.ErrCredentialChanged, "credential_changed"},
	{record.ErrCancelled, "cancelled"},
	{record.ErrMismatch, "mismatch"}, {record.ErrInFlight, "in_flight"}, {record.ErrInDoubt, "in_doubt"},
	{record.ErrResponseExpired, "expired"}, {record.ErrResponseNotKept, "not_kept"},
	{record.ErrNotStarted, "not_started"}, {record.ErrOverloaded, "overloaded"}, {record.ErrInvalid, "invalid"},
}

// Metrics are those of one process.
type Metrics struct {
	requests                          *requests
	verdicts                          *prometheus.CounterVec
	claimFailures, conflicts, resumes prometheus.Counter
	lockHold, wait                    prometheus.Histogram
}

// Gauge is a metric whose value is read at each scrape.
type Gauge struct {
	Name, Help string
	Value      func() float64
	// Labels tell apart the gauges that share a name.
	Labels map[string]string
}

// NewMetrics returns metrics that are not registered yet.
func NewMetrics() *Metrics {
	counter := func(name, help string) prometheus.CounterOpts { return prometheus.CounterOpts{Name: name, Help: help} }
	seconds := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2, 18)})
	}
	return &Metrics{
		requests:      newRequests(),
		verdicts:      prometheus.NewCounterVec(counter("idem_reconciles_total", "Questions to reconcilers, by answer."), []string{"reconciler", "answer"}),
		claimFailures: prometheus.NewCounter(counter("idem_claim_failures_total", "Claims refused because the store was unavailable or overloaded.")),
		conflicts:     prometheus.NewCounter(counter("idem_conflicts_total", "Attempts that succeeded after another had taken their key.")),
		resumes:       prometheus.NewCounter(counter("idem_flow_resumes_total", "Runs that took an unfinished flow over.")),
		lockHold:      seconds("idem_lock_hold_seconds", "Time from winning a claim to storing its verdict."),
		wait:          seconds("idem_wait_seconds", "Time that duplicates waited for a running attempt."),
	}
}

// Register registers the metrics and the gauges, or nothing if to is nil. The function
// undoes that, and is returned even with an error.
func (m *Metrics) Register(to prometheus.Registerer, gauges []Gauge) (unregister func(), err error) {
	var registered []prometheus.Collector
	unregister = func() {
		for _, c := range registered {
			to.Unregister(c)
		}
	}
	if to == nil {
		return unregister, nil
	}
	collectors := []prometheus.Collector{m.requests, m.verdicts, m.claimFailures, m.conflicts, m.resumes, m.lockHold, m.wait}
	for _, g := range gauges {
		collectors = append(collectors, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: g.Name, Help: g.Help, ConstLabels: g.Labels}, g.Value))
	}
	for _, c := range collectors {
		if err := to.Register(c); err != nil {
			return unregister, fmt.Errorf("register metrics: %w", err)
		}
		registered = append(registered, c)
	}
	return unregister, nil
}

// Request counts a request by its route, which may be empty, and its outcome's label.
func (m *Metrics) Request(route, outcome string) {
	m.requests.WithLabelValues(outcome, m.requests.label(route)).Inc()
}

// Expect gives a route its series before its first request.
func (m *Metrics) Expect(route string) { m.requests.label(route) }

// Answered counts a request by its answer. See record.Request.NoStart for the exception.
func (m *Metrics) Answered(route string, res record.Result, err error) {
	if !state.Ordinary(err) {
		m.Request(route, outcomeLabel(res, err))
	}
}

func outcomeLabel(res record.Result, err error) string {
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
	case res.State == record.Processing:
		return "claimed"
	}
	return res.Outcome.String()
}

// Asked counts a question to a reconciler.
func (m *Metrics) Asked(reconciler, answer string) {
	m.verdicts.WithLabelValues(reconciler, answer).Inc()
}

// ClaimFailed counts a claim that the store refused.
func (m *Metrics) ClaimFailed() { m.claimFailures.Inc() }

// Conflict counts an attempt that may have run twice.
func (m *Metrics) Conflict() { m.conflicts.Inc() }

// Resumed counts a run that took an unfinished flow over.
func (m *Metrics) Resumed() { m.resumes.Inc() }

// LockHeld takes the time from winning a claim to storing its verdict.
func (m *Metrics) LockHeld(d time.Duration) { m.lockHold.Observe(d.Seconds()) }

// Waited takes the time that a duplicate waited.
func (m *Metrics) Waited(d time.Duration) { m.wait.Observe(d.Seconds()) }

// Observer is both the metrics and the spans.
type Observer struct {
	*Metrics
	Spans
}
