// Package breaker stops the claims of a sender, which is one tenant on one route, whose
// attempts keep becoming dead letters.
package breaker

import (
	"cmp"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
)

// maxCircuits bounds the senders whose failures are remembered.
const maxCircuits = 10_000

// What an attempt tells its breaker, besides nil for a working upstream.
var (
	ErrDeadLetter = errors.New("the upstream's failure made a new dead letter")
	// ErrNoSignal is for an attempt that cost nothing, so the next one can try at once.
	ErrNoSignal = errors.New("no dead letter was made")
)

type circuit = gobreaker.TwoStepCircuitBreaker[struct{}]

// Config is server.Breaker, with its defaults filled in.
type Config struct {
	Failures int
	Cooldown time.Duration
	Disabled bool
}

// Set has a breaker for each sender. Only attempts that run pass through it, so a replay
// proves nothing.
type Set struct {
	// Upstream shows the set and its watch to the metrics, for as long as the set is in use.
	Upstream *store.Upstream

	watch *outage.Watch
	log   *slog.Logger

	mu     sync.Mutex
	config Config
	// circuits has only the senders whose last attempt failed.
	circuits   map[outage.Sender]*circuit
	recoveries uint64
}

// New returns a set in which all are closed. watch may be nil.
func New(config Config, watch *outage.Watch, log *slog.Logger) *Set {
	b := &Set{config: config, watch: watch, log: log, circuits: map[outage.Sender]*circuit{}}
	b.Upstream = &store.Upstream{Down: watch.Down, OpenBreakers: b.open}
	return b
}

// Next returns the set for other settings. That is b, with its failures and open breakers, unless
// the upstream is another. A sender that is failing keeps its cooldown. b may be nil.
func (b *Set) Next(config Config, watch *outage.Watch, log *slog.Logger) *Set {
	if b == nil || b.watch != watch {
		return New(config, watch, log)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.config = config; config.Disabled {
		clear(b.circuits)
	}
	return b
}

// find returns nil for a sender in good standing. The caller holds b.mu.
func (b *Set) find(sender outage.Sender) *circuit {
	b.forgetOutage()
	return b.circuits[sender]
}

// forgetOutage drops the failures of an outage that has ended, which were not their senders' own.
func (b *Set) forgetOutage() {
	if recoveries := b.watch.Recoveries(); recoveries != b.recoveries {
		b.recoveries = recoveries
		clear(b.circuits)
	}
}

// open counts the senders that are in a cooldown.
func (b *Set) open() (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forgetOutage()
	for _, c := range b.circuits {
		if c.State() == gobreaker.StateOpen {
			n++
		}
	}
	return n
}

// Blocks reports whether an attempt would be turned away, so that it need not be claimed.
func (b *Set) Blocks(sender outage.Sender) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.find(sender)
	if c == nil {
		return false
	}
	if state := c.State(); state != gobreaker.StateHalfOpen {
		return state == gobreaker.StateOpen
	}
	counts := c.Counts()
	return counts.Requests > counts.TotalExclusions // a trial is under way
}

// Allow returns the function to which an attempt reports, or nil if it may not run.
func (b *Set) Allow(sender outage.Sender) (report func(error)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.find(sender)
	if c == nil || c.State() == gobreaker.StateClosed {
		return func(signal error) { b.count(sender, signal) }
	}
	report, _ = c.Allow() // nil with any error
	return report
}

// count takes the signal of an attempt that began while its circuit was closed.
func (b *Set) count(sender outage.Sender, signal error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.config.Disabled || errors.Is(signal, ErrNoSignal) {
		return
	}
	c := b.find(sender)
	switch {
	case c != nil && c.State() != gobreaker.StateClosed:
		return
	case signal == nil:
		delete(b.circuits, sender)
		return
	case c == nil:
		c = b.add(sender)
	}
	if report, err := c.Allow(); err == nil {
		report(signal)
	}
}

func (b *Set) add(sender outage.Sender) *circuit {
	// Any circuit can make room: its sender at worst gets a few more dead letters.
	for other := range b.circuits {
		if len(b.circuits) < maxCircuits {
			break
		}
		delete(b.circuits, other)
	}
	log := b.log.With("route", cmp.Or(sender.Route, "default"), "tenant", sender.Tenant)
	b.circuits[sender] = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     b.config.Cooldown,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return int(counts.ConsecutiveFailures) >= b.config.Failures },
		IsExcluded:  func(err error) bool { return errors.Is(err, ErrNoSignal) },
		OnStateChange: func(_ string, from, to gobreaker.State) {
			if from == gobreaker.StateClosed {
				log.Warn("the upstream keeps failing: refusing a tenant's new keys on this route until one is answered")
			} else if to == gobreaker.StateClosed {
				log.Info("the upstream has recovered: taking the tenant's new keys again")
			}
		},
	})
	return b.circuits[sender]
}
