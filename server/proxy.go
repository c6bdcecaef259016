package server

import (
	"context"
	"net/http"
	"net/url"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// This file has what a handler that is a proxy can tell the middleware.

type recorderKey struct{}

// recorderOf returns nil for a request that passed unprotected.
func recorderOf(r *http.Request) *recorder {
	rec, _ := r.Context().Value(recorderKey{}).(*recorder)
	return rec
}

// NotSent is for a proxy that can prove that no byte of r reached its upstream. It
// frees the key and answers UPSTREAM_UNREACHABLE. The handler must then return.
func NotSent(w http.ResponseWriter, r *http.Request) {
	if rec := recorderOf(r); rec != nil {
		rec.fail(notSent, "nothing was sent to the upstream")
		return
	}
	tellWitness(r, store.NoEffect, "")
	protocol.NewProblem(protocol.UpstreamUnreachable, "The service cannot be reached, and was sent nothing. Try again.").Write(w)
}

// BrokeOff is for a proxy whose upstream may have got r, and gave no whole answer.
// It makes the key a dead letter and answers OUTCOME_UNKNOWN, or UPSTREAM_FAILED if
// r is unprotected. The reason is for operators, and must hold no body and no
// credential. The handler must then return.
func BrokeOff(w http.ResponseWriter, r *http.Request, reason string) {
	if rec := recorderOf(r); rec != nil {
		rec.fail(brokeOff, reason)
		return
	}
	tellWitness(r, store.Unknown, reason)
	protocol.NewProblem(protocol.UpstreamFailed, "").Write(w)
}

// Listen is for a proxy, whose upstream goes on working if it is hung up on. It returns
// a context in which to await the answer, which lasts past the max execution until the
// attempt's ListenUntil. The caller is still answered at the deadline, but an answer
// that comes later counts as if it were on time. Nothing new may be started once r's own
// context has ended: report that with NotSent or BrokeOff.
func Listen(r *http.Request) (context.Context, context.CancelFunc) {
	rec := recorderOf(r)
	if rec == nil {
		return context.WithCancel(r.Context())
	}
	attempt, _ := AttemptFrom(r)
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.listenUntil = attempt.ListenUntil
	return context.WithDeadline(context.WithoutCancel(r.Context()), attempt.ListenUntil)
}

// SentTo is for a proxy that sends r on under another scheme or Host, or below a base
// path. The upstream's redirects are then also read against that URL.
func SentTo(r *http.Request, upstream url.URL) {
	if rec := recorderOf(r); rec != nil {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		rec.upstream = &upstream
	}
}
