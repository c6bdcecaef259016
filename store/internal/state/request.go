package state

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/idem/idem/store/record"
)

// Draft checks a request, and returns the record that would claim its key. The record
// has an id even if there is an error.
func Draft(req record.Request, reconcilers record.Reconcilers) (Record, error) {
	reconciler, known := reconcilers.Named(req.Reconciler)
	r := Record{Fenced: reconciler.Fences, Discard: req.Discard, Record: record.Record{
		ID: record.NewID(req.Tenant, req.Endpoint, req.Key), State: record.Processing, Fingerprint: req.Fingerprint,
		Tenant: req.Tenant, Endpoint: req.Endpoint, Key: req.Key,
		MaxExecution: cmp.Or(req.MaxExecution, record.DefaultMaxExecution), Reconciler: req.Reconciler,
		Labels: record.Labels(nil).With(req.Labels),
	}}
	if reconciler.Fences {
		r.Route = clip(req.Route)
	}
	switch {
	case req.Key == "":
		return r, fmt.Errorf("%w: the key is empty", record.ErrInvalid)
	case len(req.Tenant)+len(req.Endpoint)+len(req.Key) > record.MaxScope:
		return r, fmt.Errorf("%w: the tenant, endpoint and key have more than %d bytes", record.ErrInvalid, record.MaxScope)
	case req.MaxExecution < 0 || req.Wait < 0 || req.RerunWindow < 0:
		return r, fmt.Errorf("%w: MaxExecution, Wait and RerunWindow can't be negative", record.ErrInvalid)
	case req.Reconciler != "" && !known:
		return r, fmt.Errorf("%w: reconciler %q is not in Config.Reconcilers", record.ErrInvalid, req.Reconciler)
	}
	if req.Flow != "" {
		if err := draftFlow(&r, req); err != nil {
			return r, err
		}
	}
	if req.Scoped != nil {
		r.Scoping = req.Scoped.Own.Name
	}
	var err error
	r.Search, err = newSearch(&r, req.Scoped)
	return r, err
}

func draftFlow(r *Record, req record.Request) error {
	switch {
	case len(req.Input) > record.MaxFlowInput:
		return fmt.Errorf("%w: a flow's input has at most %d bytes, and this one has %d", record.ErrInvalid, record.MaxFlowInput, len(req.Input))
	case req.Reconciler != "" || req.RerunWindow != 0:
		return fmt.Errorf("%w: a flow has no Reconciler or RerunWindow, since each of its steps has its own", record.ErrInvalid)
	}
	r.Flow, r.Course.Runs, r.Input = req.Flow, 1, append([]byte{}, req.Input...)
	return CheckName(req.Flow)
}

// Started returns a draft as one attempt, which starts at the given time.
func (r Record) Started(token Token, at time.Time, rerunWindow time.Duration) *Record {
	r.Token, r.StartedAt = token, at
	if rerunWindow > 0 {
		r.RerunUntil = at.Add(rerunWindow)
	}
	return &r
}

// WorthWaiting reports whether a request should wait for the record in its way.
func WorthWaiting(draft, met *Record) bool {
	draft, _ = draft.facing(met)
	return met.State == record.Processing && met.Fingerprint == draft.Fingerprint
}

// Answer is the reply to a request that met a record and ran nothing. expired tells that
// the record is past the retention. An ErrUnavailable wraps why a response can't be read.
func Answer(draft, met *Record, expired bool) (record.Result, error) {
	draft, shown := draft.facing(met)
	res := record.Result{ID: draft.ID, State: met.State}
	switch {
	case met.State == record.Cancelled && shown:
		return res, record.ErrCancelled
	case met.Fingerprint != draft.Fingerprint && met.State != record.Cancelled:
		return res, record.ErrMismatch
	case !shown && met.State == record.Processing:
		return record.Result{ID: draft.ID}, record.ErrInFlight // It may yet have no effect.
	case !shown:
		return record.Result{ID: draft.ID}, record.ErrCredentialChanged
	}
	res.Fence = met.Fence
	switch met.State {
	case record.Processing:
		return res, record.ErrInFlight
	case record.InDoubt:
		return res, record.ErrInDoubt
	}
	res.Outcome, res.Response.Status, res.Replayed = record.Executed, met.Status, true
	switch {
	case expired:
		return res, record.ErrResponseExpired
	case errors.Is(met.ResponseErr, record.ErrResponseExpired), errors.Is(met.ResponseErr, record.ErrResponseNotKept):
		return res, met.ResponseErr
	case met.ResponseErr != nil:
		return record.Result{ID: draft.ID}, Unavailable(met.ResponseErr)
	}
	res.Response = *met.Response
	return res, nil
}

// DraftQuestion is Draft for a caller who asks about a key or cancels it. That call lacks
// the payment's body, so a twin with any fingerprint may be the payment.
func DraftQuestion(req record.Request) (Record, error) {
	question := record.Request{Tenant: req.Tenant, Endpoint: req.Endpoint, Key: req.Key}
	if req.Scoped != nil {
		scoped := *req.Scoped
		scoped.Scopes, scoped.Fingerprint = slices.Clone(scoped.Scopes), nil
		for i := range scoped.Scopes {
			scope := &scoped.Scopes[i]
			scope.TwinFingerprint, scope.OtherFingerprint = record.AnyFingerprint, scope.Twins
		}
		question.Scoped = &scoped
	}
	return Draft(question, nil)
}

// Cancellation returns the record that takes a draft's key for good, with nothing run.
func (r Record) Cancellation(at time.Time) *Record {
	return &Record{Search: r.Search, Record: record.Record{
		ID: r.ID, State: record.Cancelled, Tenant: r.Tenant, Endpoint: r.Endpoint, Key: r.Key, Scoping: r.Scoping, StartedAt: at, FinishedAt: at,
	}}
}

// Standing is the reply to a caller who asks only where its key stands.
func Standing(draft, met *Record) (record.Result, error) {
	draft, shown := draft.facing(met)
	if !shown {
		return record.Result{ID: draft.ID}, record.ErrCredentialChanged
	}
	res := record.Result{ID: met.ID, State: met.State}
	if met.State.Ran() {
		res.Response.Status = met.Status // That of a dead letter is not the key's answer.
	}
	return res, nil
}

// Overruled reports whether an attempt's caller gets the record that its report met, in
// place of the attempt's own verdict. That is so if someone else finished the key first,
// since every retry will get that answer. The record may also be the attempt's own, from
// a write whose reply was lost.
func Overruled(attempt, met *Record, own record.Verdict) bool {
	if met == nil || !met.State.Ran() || met.Fingerprint != attempt.Fingerprint || met.Response == nil {
		return false
	}
	a, b := met.Response, &own.Response
	same := a.Status == b.Status && bytes.Equal(a.Body, b.Body) && maps.EqualFunc(a.Header, b.Header, slices.Equal)
	return met.Token != attempt.Token || own.Outcome != record.Executed || !same
}

// OwnAnswer is the reply to the request whose work gave the verdict.
func OwnAnswer(attempt *Record, v record.Verdict) (record.Result, error) {
	res := record.Result{ID: attempt.ID, Fence: attempt.Fence, Verdict: v}
	switch {
	case v.Outcome == record.Executed:
		res.State = finishedState(v.Response.Status)
	case v.Outcome != record.NoEffect:
		res.State = record.InDoubt
	case attempt.Rerun:
		res.State, res.Verdict = record.InDoubt, record.Verdict{}
		return res, fmt.Errorf("%w: this rerun had no effect, but the attempt before it may have", record.ErrInDoubt)
	}
	return res, nil
}
