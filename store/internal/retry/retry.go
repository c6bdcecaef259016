// Package retry has the store's ways to pause and to try again.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/idem/idem/store/internal/state"
)

// StartTimeout is how long a start waits for an etcd that has no leader yet.
const StartTimeout = 8 * time.Second

// Pauses yields pauses that double, with jitter.
type Pauses = backoff.ExponentialBackOff

// NewPauses returns pauses that grow from first to most.
func NewPauses(first, most time.Duration) *Pauses {
	return &Pauses{InitialInterval: first, MaxInterval: most, Multiplier: 2, RandomizationFactor: 0.25}
}

// Patiently repeats a call that is safe to repeat, for up to StartTimeout.
func Patiently[T any](ctx context.Context, try func(context.Context) (T, error)) (T, error) {
	return backoff.Retry(ctx, func() (T, error) {
		v, err := try(ctx)
		if state.Lasting(err) {
			return v, backoff.Permanent(err)
		}
		return v, state.Unavailable(err)
	}, backoff.WithBackOff(NewPauses(50*time.Millisecond, 500*time.Millisecond)), backoff.WithMaxElapsedTime(StartTimeout))
}

// Until is Patiently for a call with no result.
func Until(ctx context.Context, try func(context.Context) error) error {
	_, err := Patiently(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, try(ctx) })
	return err
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Every calls do after each interval, until ctx ends.
func Every(ctx context.Context, interval time.Duration, do func(context.Context)) {
	for Sleep(ctx, interval) {
		do(ctx)
	}
}
