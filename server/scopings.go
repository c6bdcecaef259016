package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/scoping"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

// maxEvaluations bounds how often a request starts over because the store has gained a scoping.
const maxEvaluations = 8

// scopedRequest is an exchange's request as a scoping.Request.
type scopedRequest struct{ x *exchange }

func (r scopedRequest) HTTP() *http.Request { return r.x.forHook() }

func (r scopedRequest) Plain() ([]byte, error) { return r.x.plainForKey() }

func (r scopedRequest) Fingerprint(ignore *fingerprint.Fields) (store.Fingerprint, error) {
	if r.x.body.err != nil {
		return store.Fingerprint{}, r.x.body.err
	}
	content := r.x.content()
	content.Ignore = ignore
	return fingerprint.Sum(content)
}

// do is Runner.Do under all of the store's scopings.
func (x *exchange) do(request store.Request, work func(context.Context) store.Verdict) (store.Result, error) {
	return x.underScopings(request, func(request store.Request) (store.Result, error) { return x.runner.Do(x.r.Context(), request, work) })
}

// underScopings makes a call of the runner for the request's ids under all scopings. If it has
// no key of its own, or an id that can't be told, the call has NoStart, and returns
// store.ErrNotStarted for a key that it finds free. The error may be a *protocol.Problem.
func (x *exchange) underScopings(request store.Request, call func(store.Request) (store.Result, error)) (result store.Result, err error) {
	x.postponeWriteTimeout()
	own := identity.Identity{Tenant: request.Tenant, Endpoint: request.Endpoint, Key: request.Key}
	noStart := request.NoStart || own.Key == ""
	for range maxEvaluations {
		scoped, missing := x.evaluation.Scope(own)
		request.Scoped, request.NoStart = scoped, noStart || missing != nil
		if result, err = (store.Result{}), store.ErrNotStarted; len(scoped.Scopes) > 0 {
			first := scoped.Scopes[0]
			request.Tenant, request.Endpoint, request.Key = first.Tenant, first.Endpoint, first.Key
			result, err = call(request)
		}
		if wrong, ok := errors.AsType[*scoping.Error](missing); ok && errors.Is(err, store.ErrNotStarted) {
			return result, x.unevaluated(wrong)
		}
		if !errors.Is(err, record.ErrScopingsChanged) {
			break
		}
	}
	return result, err
}

func (x *exchange) unevaluated(wrong *scoping.Error) error {
	if x.r.Context().Err() == nil {
		x.scopingLog.Do(func() { x.log.Error("refusing new keys", "route", x.route.Pattern, "error", wrong) })
	}
	x.count(protocol.TenantUnavailable.Outcome())
	return protocol.Problemf(protocol.TenantUnavailable, "This key can't be checked against earlier settings right now (scoping %s, tenant rule %s). "+
		"This request started nothing. Retry with the same key.", wrong.Scoping, wrong.Rule)
}

// answerByOtherKey serves a request whose key is only where earlier settings looked for it.
// It reports false if that key is free too, and the request is still to be passed or refused.
func (x *exchange) answerByOtherKey() bool {
	request, err := x.admit("")
	o, objected := errors.AsType[*objection](err)
	if err != nil && !objected {
		x.drain()
		x.turnAway(err)
		return true
	}
	return x.answerIfKnown(request, objected && o.unread)
}
