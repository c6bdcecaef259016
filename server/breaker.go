package server

import (
	"cmp"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/sony/gobreaker/v2"
)

// What an attempt tells its breaker, besides nil for a working upstream.
var (
	errOutage = errors.New("the upstream failed")
	// errNoSignal is for an attempt that sent nothing. It made no dead letter, so
	// the next one can try at once.
	errNoSignal = errors.New("nothing was sent")
)

// breaker stops claims while an upstream fails. Only attempts that run pass through
// it, so a replay is never a probe.
type breaker struct {
	circuit  *gobreaker.TwoStepCircuitBreaker[struct{}]
	cooldown time.Duration
}

func newBreaker(config Breaker, pattern string, log *slog.Logger) *breaker {
	return &breaker{cooldown: config.Cooldown, circuit: gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Name:    cmp.Or(pattern, "default"),
		Timeout: config.Cooldown,
		ReadyToTrip: func(counts gobreaker.Counts) bool {
			return !config.Disabled && int(counts.ConsecutiveFailures) >= config.Failures
		},
		IsExcluded: func(err error) bool { return errors.Is(err, errNoSignal) },
		OnStateChange: func(route string, from, to gobreaker.State) {
			if from == gobreaker.StateClosed {
				log.Warn("the upstream keeps failing: refusing new keys until a probe succeeds", "route", route)
			} else if to == gobreaker.StateClosed {
				log.Info("the upstream has recovered: taking new keys again", "route", route)
			}
		},
	})}
}

// blocks reports whether an attempt would be turned away, so that it need not be claimed.
func (b *breaker) blocks() bool {
	state := b.circuit.State()
	if state != gobreaker.StateHalfOpen {
		return state == gobreaker.StateOpen
	}
	counts := b.circuit.Counts()
	return counts.Requests > counts.TotalExclusions // a probe is under way
}

func (b *breaker) retryAfter() int { return int(math.Ceil(b.cooldown.Seconds())) }
