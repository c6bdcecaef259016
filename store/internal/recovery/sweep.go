// Package recovery deals with attempts that did not end by themselves. It marks them as
// dead letters, asks reconcilers about those, and applies verdicts.
package recovery

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/store/internal/retry"
)

const (
	// sweepInterval is how often the open records are read when nothing signals.
	sweepInterval = time.Second
	// After a sweep, the next waits this many times as long as it took, up to
	// maxSweepRest, so that much running work or many signals can't take over the CPU.
	sweepRest    = 10
	maxSweepRest = 500 * time.Millisecond
)

// sweep calls pass after each signal, and regularly without one.
func sweep(ctx context.Context, signals <-chan struct{}, pass func() error) error {
	for rest := time.Duration(0); ; {
		select {
		case _, ok := <-signals:
			if !ok {
				return errors.New("its watch on etcd broke")
			}
		case <-time.After(max(sweepInterval, 2*rest)):
		}
		started := time.Now()
		if err := pass(); err != nil {
			return err
		}
		rest = sweepRest * time.Since(started)
		if !retry.Sleep(ctx, min(rest, maxSweepRest)) {
			return ctx.Err()
		}
	}
}
