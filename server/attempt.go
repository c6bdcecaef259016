package server

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/idem/idem/server/internal/coding"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// attempt is one turn of a request at the store, with a run of the handler if that is allowed.
type attempt struct {
	*exchange
	request store.Request
	sender  outage.Sender
	until   time.Time // the end of the route's Wait
	rec     recorder

	// Set by try.
	trial  bool  // it is sent although the probe fails
	held   error // why its wait for the upstream ended in vain
	result store.Result
	err    error
	own    response

	// Set by begin, under rec.mu.
	outer   http.Header // what outer middleware had set
	sentTo  identity.Destination
	report  func(error) // tells the breaker
	blocked bool        // the breaker turned it away after the claim
}

func (x *exchange) newAttempt(request store.Request, until time.Time) *attempt {
	a := &attempt{exchange: x, request: request, until: until, sender: outage.Sender{Tenant: request.Tenant, Route: request.Route}}
	a.rec = recorder{account: &x.account, real: x.w, patience: request.MaxExecution / 2, judge: a.judge}
	return a
}

// work runs in the store's goroutine, perhaps for longer than the request lasts.
func (a *attempt) work(ctx context.Context) store.Verdict {
	if !a.trial && !a.upstreamIsThere(ctx) {
		a.rec.fail(notSent, "the upstream failed before the request was sent")
		return a.verdict(a.rec.finish())
	}
	r, ok := a.begin(ctx)
	if !ok {
		return store.Verdict{Outcome: store.NoEffect, Reason: "the handler was not started"}
	}
	defer a.account.leave()
	a.call(r)
	return a.verdict(a.rec.finish())
}

// upstreamIsThere covers a failure that was seen during the claim. It awaits that probe
// with the claim in hand: if it let go, another tenant's steady failures could meet each
// new claim too. Most of the max execution is left for the work.
func (a *attempt) upstreamIsThere(ctx context.Context) bool {
	if !a.config.Outage.Holds() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, a.request.MaxExecution/4)
	defer cancel()
	return a.config.Outage.Confirm(ctx)
}

// begin copies all that the work needs of the request, while that is still there.
func (a *attempt) begin(ctx context.Context) (*http.Request, bool) {
	rec := &a.rec
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.real == nil {
		return nil, false
	}
	if a.report = a.breakers.Allow(a.sender); a.report == nil {
		a.blocked = true
		return nil, false
	}
	a.account.join()
	a.outer = rec.real.Header().Clone()
	a.sentTo = a.match.Destination(a.r)
	about, _ := store.AttemptFrom(ctx)
	rec.ctx, rec.header, rec.rerun = ctx, a.outer.Clone(), about.Rerun
	return a.forHandler(context.WithValue(ctx, recorderKey{}, rec)), true
}

// forHandler returns a copy of the request that the handler is free to change.
func (x *exchange) forHandler(ctx context.Context) *http.Request {
	r := x.r.Clone(ctx)
	// GetBody would let a Transport send the request twice.
	r.Body, r.GetBody, r.ContentLength, r.TransferEncoding = http.NoBody, nil, int64(len(x.body.raw)), nil
	if len(x.body.raw) > 0 {
		r.Body = io.NopCloser(bytes.NewReader(x.body.raw))
	}
	if r.Header == nil {
		r.Header = http.Header{}
	}
	r.Header.Del("Expect")
	// A proxy drops the headers that Connection names, and the work would then differ
	// from its record.
	if names := slices.Collect(protocol.Items(r.Header["Connection"])); slices.ContainsFunc(names, x.reliesOn) {
		r.Header["Connection"] = slices.DeleteFunc(names, x.reliesOn)
	}
	// The stored body must be one that can be decoded for a retry that accepts less.
	if _, offered := r.Header["Accept-Encoding"]; offered {
		accepted := "identity"
		if coding.AcceptsGzip(r.Header) {
			accepted = coding.Gzip
		}
		r.Header.Set("Accept-Encoding", accepted)
	}
	attempt, _ := store.AttemptFrom(ctx)
	r.Header.Set(HeaderID, attempt.ID.String())
	r.Header.Set(HeaderFence, strconv.FormatInt(attempt.Fence, 10))
	r.Header.Set(HeaderFingerprint, attempt.Fingerprint.String())
	if attempt.FencedBy != "" {
		r.Header.Set(HeaderFencedBy, attempt.FencedBy)
	}
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(r.Header))
	return r
}

// call leaves a real panic to the store, which logs it and doubts the key.
func (a *attempt) call(r *http.Request) {
	defer func() {
		if r.MultipartForm != nil {
			_ = r.MultipartForm.RemoveAll() // net/http does this only for its own request
		}
		switch cause := recover(); cause {
		case nil:
		case http.ErrAbortHandler:
			a.rec.fail(brokeOff, "the response broke off")
		default:
			panic(cause)
		}
	}()
	a.next.ServeHTTP(&a.rec, r)
}
