package attempt

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// findTimeout bounds how long a success waits for record.Reconciler.Finds.
const findTimeout = time.Second

// traceCheck makes sure that a fencing reconciler sees the successes of its routes, and
// notes a record.Distrust where it does not.
type traceCheck struct {
	*Ports
	reporter    *Reporter
	reconcilers func() record.Reconcilers
	failureLog  rate.Sometimes
}

func newTraceCheck(reporter *Reporter, reconcilers func() record.Reconcilers) *traceCheck {
	return &traceCheck{Ports: reporter.Ports, reporter: reporter, reconcilers: reconcilers, failureLog: rate.Sometimes{Interval: 10 * time.Second}}
}

// check passes over a refusal or a redirect, which may have come before the work began.
func (c *traceCheck) check(ctx context.Context, attempt *state.Record, v record.Verdict) {
	if !attempt.Fenced || v.Outcome != record.Executed || v.Response.Status >= 300 {
		return
	}
	reconciler, _ := c.reconcilers().Named(attempt.Reconciler)
	if reconciler.Finds == nil || c.Settings.Current().HasDistrust(attempt) {
		return
	}
	about, _ := record.AttemptFrom(ctx)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), findTimeout)
	defer cancel()
	if found, err := reconciler.Finds(ctx, about); err != nil {
		c.failureLog.Do(func() {
			c.Log.Warn("cannot check that a success reached its reconciler's database", "id", attempt.ID, "reconciler", reconciler.Name, "error", err)
		})
	} else if !found {
		c.distrust(attempt)
	}
}

func (c *traceCheck) distrust(attempt *state.Record) {
	c.Log.Error(`a success left no trace with its reconciler, so "no effect" is no longer believed on this route`,
		"route", attempt.Route, "reconciler", attempt.Reconciler, "id", attempt.ID)
	note := func(ctx context.Context) error {
		return c.Settings.Edit(ctx, func(s *state.Settings) {
			if !s.HasDistrust(attempt) {
				s.Distrusted = append(slices.Clip(s.Distrusted), record.Distrust{Reconciler: attempt.Reconciler, Route: attempt.Route, ID: attempt.ID, At: c.Now()})
			}
		})
	}
	if note(c.Life) != nil {
		go c.reporter.persist(attempt.ID, note)
	}
}
