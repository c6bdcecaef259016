package store

import (
	"context"
	"slices"
	"time"
)

// findTimeout bounds how long a success waits for Reconciler.Finds.
const findTimeout = time.Second

// Distrust notes that work on a route succeeded and left no trace with the route's
// fencing reconciler. That reconciler can't tell whether such work ran, so in the
// whole store its "no effect" leaves the route's dead letters to an operator, until
// SettingsChange.Trust.
type Distrust struct {
	Reconciler string `json:"reconciler"`
	Route      string `json:"route"`
	// ID and At tell which success showed it.
	ID ID        `json:"id"`
	At time.Time `json:"at"`
}

// distrusts takes a record that names no route to be of any route.
func (m *meta) distrusts(r *Record) bool {
	return slices.ContainsFunc(m.Distrusted, func(d Distrust) bool {
		return d.Reconciler == r.Reconciler && (d.Route == r.Route || r.Route == "")
	})
}

// checkTrace asks an attempt's fencing reconciler about its success. A refusal or a
// redirect proves nothing, since it may have come before the work began.
func (r *Runner) checkTrace(ctx context.Context, attempt *Record, v Verdict) {
	if !attempt.fenced || v.Outcome != Executed || v.Response.Status >= 300 {
		return
	}
	reconciler, _ := r.store.Reconciler(attempt.Reconciler)
	noted := func(d Distrust) bool { return d.Reconciler == attempt.Reconciler && d.Route == attempt.Route }
	if reconciler.Finds == nil || slices.ContainsFunc(r.store.meta.Load().Distrusted, noted) {
		return
	}
	about, _ := AttemptFrom(ctx)
	findCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), findTimeout)
	defer cancel()
	found, err := reconciler.Finds(findCtx, about)
	if err != nil {
		r.reconcileLog.Do(func() {
			r.log.Warn("cannot check that a success reached its reconciler's database", "id", attempt.ID, "reconciler", reconciler.Name, "error", err)
		})
	}
	if found || err != nil {
		return
	}
	r.log.Error(`a success left no trace with its reconciler, so "no effect" is no longer believed on this route`,
		"route", attempt.Route, "reconciler", reconciler.Name, "id", attempt.ID)
	distrust := func(ctx context.Context) error {
		return r.store.editMeta(ctx, func(m *meta) {
			if !slices.ContainsFunc(m.Distrusted, noted) {
				m.Distrusted = append(slices.Clip(m.Distrusted), Distrust{Reconciler: reconciler.Name, Route: attempt.Route, ID: attempt.ID, At: r.store.now()})
			}
		})
	}
	if distrust(r.life) != nil {
		go r.persist(attempt.ID, distrust)
	}
}
