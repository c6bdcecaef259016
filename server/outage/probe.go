package outage

import (
	"context"
	"time"
)

// wantProbe makes sure that a probe starts after now, and returns its number.
func (w *Watch) wantProbe() uint64 {
	w.wanted = w.started + 1
	if !w.probing {
		w.probing = true
		go w.probeWhileNeeded()
	}
	return w.wanted
}

// probeWhileNeeded stops even in an outage if no key waits. The next key starts it again.
func (w *Watch) probeWhileNeeded() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.ended < w.wanted || w.down && w.waiting > 0 {
		if pause := probePause - time.Since(w.lastProbe); w.lastErr != nil && pause > 0 {
			w.mu.Unlock()
			time.Sleep(pause)
			w.mu.Lock()
			continue
		}
		w.started++
		w.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		err := w.config.Probe(ctx)
		cancel()
		w.mu.Lock()
		w.learn(err)
	}
	w.probing = false
}

// learn takes in a probe's result.
func (w *Watch) learn(err error) {
	w.ended, w.lastProbe, w.lastErr = w.started, time.Now(), err
	if err == nil {
		w.ignored = false
		clear(w.trials.failed)
	}
	switch away := err != nil && w.believes(err); {
	case away && !w.down:
		w.config.Logger.Warn("the upstream is away: holding new keys until a probe passes", "error", err)
		w.down = true
		w.trials.begin(w.lastProbe.Add(w.config.TrialAfter))
	case !away && w.down:
		w.config.Logger.Info("the upstream is back: sending new keys again")
		w.end()
	}
	w.wake()
}
