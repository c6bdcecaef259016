package record

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Reconciler finds out how the attempts of dead letters ended.
type Reconciler struct {
	// Name is what Request.Reconciler refers to, and must mean the same in every
	// process. One process per name does the asking, and hands that to another if it
	// gets only errors. Unless it Fences, it is also asked about the dead letters that name
	// no reconciler, where only its Executed is believed.
	Name string
	// Ask is called concurrently. An error or an Unknown verdict leaves the dead
	// letter, and it is asked about again with backoff.
	Ask func(context.Context, Record) (Verdict, error)
	// Fences promises that once Ask has answered NoEffect, the attempt can never
	// take effect. Without it, NoEffect is believed only when asked for at least
	// the record's NoEffectWait after the doubt was first seen.
	Fences bool
	// Finds, which is for a reconciler that fences, reports whether it has the trace of
	// an attempt that has just succeeded. If it has none, the work does not go through
	// it, and it would take any success of that work for "no effect". The store then
	// distrusts it on that route: see Distrust.
	Finds func(context.Context, Attempt) (bool, error)
}

// Reconcilers are the reconcilers of one process.
type Reconcilers []Reconciler

// Named returns the reconciler that has this name.
func (rs Reconcilers) Named(name string) (Reconciler, bool) {
	i := slices.IndexFunc(rs, func(r Reconciler) bool { return r.Name == name })
	if i < 0 {
		return Reconciler{}, false
	}
	return rs[i], true
}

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

// Resolution is an operator's verdict on a dead letter.
type Resolution struct {
	// Verdict must give a Reason, and be Executed or NoEffect unless Close is set.
	Verdict
	// Close gives up on the outcome. The key stays IN_DOUBT for good and takes no verdict
	// any more, so that its record can leave etcd.
	Close bool
	// By names the operator in the record's log.
	By string
	// Authenticated is who the operator was shown to be, such as by a console's token. By may
	// be any name that was typed.
	Authenticated string
	// Fence, if set, is the attempt that the operator looked into.
	Fence int64
	// On a flow, the verdict is about the step that it is stuck at, and its response's body is
	// that step's result. From status 400 it is a decline. Step, if set, is the step that the
	// operator looked into. With Force, it may also be the last step, whose result is then
	// replaced. WholeFlow finishes or closes the flow instead, and no further step runs.
	Step      string
	WholeFlow bool
	// Force accepts NoEffect while the attempt may still be running.
	Force bool
	// DryRun makes every check that changes nothing, and stores nothing.
	DryRun bool
	// AskedAt is set if the verdict comes from a reconciler that can't fence. Its
	// NoEffect counts only if it was asked the record's NoEffectWait after the doubt.
	AskedAt time.Time
}

// Check returns why Store.Resolve would refuse the verdict, whatever the record.
func (res Resolution) Check() error {
	header, body := res.Response.Size()
	switch {
	case res.Close && res.Outcome != Unknown:
		return fmt.Errorf("%w: closing a dead letter gives it no outcome", ErrInvalid)
	case !res.Close && res.Outcome != Executed && res.Outcome != NoEffect:
		return fmt.Errorf("%w: a verdict is either executed or no effect", ErrInvalid)
	case strings.TrimSpace(res.Reason) == "":
		return fmt.Errorf("%w: a verdict needs a reason", ErrInvalid)
	case len(res.Reason) > MaxReason:
		return fmt.Errorf("%w: a reason has at most %d bytes, and this one has %d", ErrInvalid, MaxReason, len(res.Reason))
	case !res.Discard && (body > MaxResponseBody || header > MaxResponseHeader):
		return fmt.Errorf("%w: a stored response has at most %d bytes of body and %d of headers",
			ErrInvalid, MaxResponseBody, MaxResponseHeader)
	}
	return nil
}
