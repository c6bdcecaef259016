// Package outage holds new keys back while an upstream is away.
//
// A payment that is sent to a failing upstream becomes a dead letter. So after any
// failure, a Watch asks with something that is not a payment, the probe, whether the
// upstream is there. That tells an outage, which concerns everyone, from one request's
// failure, which concerns nobody else.
//
// Some healthy upstreams always fail the probe. So once it has failed for a while, an
// occasional key is sent as a trial, and if that is answered, the probe is ignored
// until it next passes.
package outage

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"
)

// DefaultTrialAfter is the default of Config.TrialAfter.
const DefaultTrialAfter = 30 * time.Second

const (
	probeTimeout = 5 * time.Second
	// probePause follows a failed probe.
	probePause = 200 * time.Millisecond
	// lastLook is how long a key with no time left waits for one more probe in a known
	// outage, which may have ended since the last one.
	lastLook = time.Second
	// recheckPause is the time between probes that are being ignored.
	recheckPause = 5 * time.Second
	// trialPause is the time between trials. Each failed one may be a dead letter.
	trialPause = 10 * time.Second

	// The waiting keys all start together, so their bounds are those of open attempts.
	maxWaiting          = 8192
	maxWaitingPerTenant = 2048
	maxFailedSenders    = 1024
)

var (
	// ErrNoConnection is wrapped by the error of a request or probe that got no
	// connection. No payment would get one either, so it is never ignored.
	ErrNoConnection = errors.New("no connection")
	// ErrDown means that the probe still fails.
	ErrDown = errors.New("the upstream is away")
	// ErrFull means that too many keys are waiting already.
	ErrFull = errors.New("too many keys are waiting for the upstream")
)

// Suggests reports whether a status is one that a proxy gives for a server that is away.
func Suggests(status int) bool {
	return status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
}

// Config describes how to watch one upstream.
type Config struct {
	// Probe returns nil if the upstream is there. Calls never overlap. Its error is logged.
	Probe func(context.Context) error
	// TrialAfter is how long the probe must fail (30 s) before a key is sent anyway.
	// Longer means fewer dead letters, and a longer stop if the probe is wrong.
	TrialAfter time.Duration
	// Logger is told when an outage begins and ends. The default is slog.Default().
	Logger *slog.Logger
}

// Sender is whose key it is, and where it goes.
type Sender struct{ Tenant, Route string }

// Watch is what one process knows of one upstream. It has a goroutine only while a probe
// is due, so it needs no closing. A nil Watch never holds a key.
type Watch struct {
	config Config

	mu sync.Mutex
	// Probes are numbered from 1. Only one that starts after a failure can explain it.
	started, ended uint64
	wanted         uint64 // the probe that is due
	awaited        uint64 // the probe that new keys wait for
	probing        bool
	lastProbe      time.Time
	lastErr        error
	changed        chan struct{} // closed and replaced when waiting keys should look again

	down, ignored bool
	recoveries    uint64
	trials        trials

	waiting  int
	byTenant map[string]int
}

// New returns a Watch that takes the upstream to be there, and sends no probe until Failed.
func New(config Config) *Watch {
	config.TrialAfter = cmp.Or(config.TrialAfter, DefaultTrialAfter)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &Watch{config: config, changed: make(chan struct{}), byTenant: map[string]int{}, trials: trials{failed: map[Sender]bool{}}}
}

// Failed is to be called as soon as a request meets a refused or broken connection, or
// with a nil error, a status that Suggests an outage. New keys wait from then on.
func (w *Watch) Failed(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if next := w.wantProbe(); w.believes(err) {
		w.awaited = next
	}
}

func (w *Watch) believes(failure error) bool {
	return !w.ignored || errors.Is(failure, ErrNoConnection)
}

// Holds reports whether a new key has to Await.
func (w *Watch) Holds() bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.cleared(w.awaited)
}

// cleared reports whether the failures that were to be explained by the given probe
// have been. Later ones don't count, or one tenant's steady failures would stop the rest.
func (w *Watch) cleared(probe uint64) bool { return !w.down && w.ended >= min(probe, w.awaited) }

// Await returns nil when a key may be sent, and whether that is as a trial. It returns
// ErrDown once the given time has come and the probe has failed: a failure that no
// probe has confirmed refuses nobody. The other errors are ErrFull and ctx's.
func (w *Watch) Await(ctx context.Context, sender Sender, until time.Time) (trial bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting >= maxWaiting || w.byTenant[sender.Tenant] >= maxWaitingPerTenant {
		return false, ErrFull
	}
	w.countWaiting(sender.Tenant, 1)
	defer w.countWaiting(sender.Tenant, -1)

	awaited, fresh, giveUp := w.awaited, w.awaited, time.Now().Add(lastLook)
	if w.down {
		fresh = w.wantProbe()
	}
	if until.After(giveUp) {
		giveUp = until
	}
	for !w.cleared(awaited) {
		var alarm <-chan time.Time
		if w.down {
			now, end := time.Now(), giveUp
			if w.ended >= fresh {
				if !errors.Is(w.lastErr, ErrNoConnection) && w.trials.take(sender, now) {
					return true, nil
				}
				end = until
			}
			if !now.Before(end) {
				return false, ErrDown
			}
			alarm = time.After(end.Sub(now))
		}
		if err := w.sleep(ctx, alarm); err != nil {
			return false, err
		}
	}
	return false, nil
}

func (w *Watch) countWaiting(tenant string, n int) {
	w.waiting += n
	if w.byTenant[tenant] += n; w.byTenant[tenant] == 0 {
		delete(w.byTenant, tenant)
	}
}

// Confirm waits for the probe that earlier failures called for, if there is one, and
// reports whether the upstream is there. It does not wait out an outage.
func (w *Watch) Confirm(ctx context.Context) bool {
	if w == nil {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for awaited := w.awaited; !w.cleared(awaited); {
		if w.down || w.sleep(ctx, nil) != nil {
			return false
		}
	}
	return true
}

// sleep gives up the lock until something changes or the alarm rings.
func (w *Watch) sleep(ctx context.Context, alarm <-chan time.Time) error {
	changed := w.changed
	w.mu.Unlock()
	defer w.mu.Lock()
	select {
	case <-changed:
	case <-alarm:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (w *Watch) wake() {
	close(w.changed)
	w.changed = make(chan struct{})
}

// Report tells how a key that was sent has fared. answered means that it got a whole
// response, with no status that Suggests an outage.
func (w *Watch) Report(sender Sender, trial, answered bool) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case !answered:
		w.trials.noteFailure(sender)
	case trial && w.down:
		w.config.Logger.Warn("the upstream answers requests but fails its probe, which is ignored until it passes", "error", w.lastErr)
		w.ignored, w.awaited = true, 0
		w.end()
		w.wake()
		// The upstream may have come back just before the trial, and then the probe is good.
		w.wantProbe()
	case w.ignored && time.Since(w.lastProbe) >= recheckPause:
		w.wantProbe()
	}
}

// Down reports whether the upstream was away at the last probe. If so it starts another, so
// that a monitor sees the outage end even if no key comes.
func (w *Watch) Down() bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.down {
		w.wantProbe()
	}
	return w.down
}

// Recoveries counts the outages that have ended.
func (w *Watch) Recoveries() uint64 {
	if w == nil {
		return 0
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.recoveries
}

// end ends an outage.
func (w *Watch) end() {
	w.down = false
	w.recoveries++
}
