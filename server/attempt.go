package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// NotSent is for a proxy that can prove that no byte of r reached its upstream. It
// frees the key and answers UPSTREAM_UNREACHABLE. The handler must then return.
func NotSent(w http.ResponseWriter, r *http.Request) {
	if rec, protected := r.Context().Value(recorderKey{}).(*recorder); protected {
		rec.fail(notSent, "nothing was sent to the upstream")
		return
	}
	protocol.NewProblem(protocol.UpstreamUnreachable, "The service cannot be reached, and was sent nothing. Try again.").Write(w)
}

// BrokeOff is for a proxy whose upstream may have got r, and gave no whole answer.
// It makes the key a dead letter and answers OUTCOME_UNKNOWN, or UPSTREAM_FAILED if
// r is unprotected. The reason is for operators, and must hold no body and no
// credential. The handler must then return.
func BrokeOff(w http.ResponseWriter, r *http.Request, reason string) {
	if rec, protected := r.Context().Value(recorderKey{}).(*recorder); protected {
		rec.fail(brokeOff, reason)
		return
	}
	protocol.NewProblem(protocol.UpstreamFailed, "").Write(w)
}

type recorderKey struct{}

// attempt is a run of the handler, if the store allows one.
type attempt struct {
	*exchange
	rec recorder
	// Set by begin, under rec.mu.
	outer   http.Header // what outer middleware had set
	sentTo  target
	report  func(error) // tells the breaker
	blocked bool        // the breaker turned it away after the claim
}

// run gets the request its answer: the handler's, a replay, or an error.
func (x *exchange) run(request store.Request) {
	a := &attempt{exchange: x, rec: recorder{account: &x.account, real: x.w, patience: request.MaxExecution / 2}}
	request.NoStart = x.route.breaker.blocks()
	result, err := x.runner.Do(x.r.Context(), request, a.work)
	own := a.rec.close()
	if a.report != nil {
		// Here and not in work, which a hung handler never leaves.
		a.report(own.health(err))
	}
	if span := trace.SpanFromContext(x.r.Context()); span.IsRecording() {
		span.SetAttributes(attribute.String("idem.id", result.ID.String()), attribute.Bool("idem.replayed", result.Replayed))
	}

	switch {
	case own.streaming && (err != nil || result.Replayed || own.failure != answered || own.dropped):
		x.abort()
	case own.streaming:
		x.note(own.status, "")
		x.limitSend()
		_, _ = x.w.Write(own.body)
		maps.Copy(x.w.Header(), own.trailer)
	case errors.Is(err, store.ErrNotStarted) || err == nil && a.blocked && !result.Replayed:
		p := protocol.NewProblem(protocol.UpstreamUnreachable, "")
		p.RetryAfter = x.route.breaker.retryAfter()
		x.refuse(p)
	case err != nil:
		x.refuse(protocol.ProblemOf(err, result))
	case result.Replayed:
		x.replay(result.Response)
	case own.failure == notSent:
		x.refuse(protocol.NewProblem(protocol.UpstreamUnreachable, ""))
	case own.failure == brokeOff:
		x.refuse(protocol.ProblemOf(store.ErrInDoubt, result))
	default:
		replaceHeader(x.w.Header(), own.sent)
		x.send(own.status, own.body)
		maps.Copy(x.w.Header(), own.trailer)
	}
}

// work runs in the store's goroutine, perhaps for longer than the request lasts.
func (a *attempt) work(ctx context.Context) store.Verdict {
	r, ok := a.begin(ctx)
	if !ok {
		return store.Verdict{Outcome: store.NoEffect, Reason: "the handler was not started"}
	}
	defer a.account.leave()
	a.call(r)
	return a.verdict(a.rec.finish())
}

// begin copies all that the work needs of the request, while that is still there.
func (a *attempt) begin(ctx context.Context) (*http.Request, bool) {
	rec := &a.rec
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.real == nil {
		return nil, false
	}
	var err error
	if a.report, err = a.route.breaker.circuit.Allow(); err != nil {
		a.blocked = true
		return nil, false
	}
	a.account.join()
	a.outer = rec.real.Header().Clone()
	a.sentTo = target{host: a.r.Host, url: *a.r.URL}
	rec.ctx, rec.header = ctx, a.outer.Clone()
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
	if names := slices.Collect(protocol.Items(r.Header["Connection"])); slices.ContainsFunc(names, x.route.reliesOn) {
		r.Header["Connection"] = slices.DeleteFunc(names, x.route.reliesOn)
	}
	// The stored body must be one that can be decoded for a retry that accepts less.
	if _, offered := r.Header["Accept-Encoding"]; offered {
		coding := "identity"
		if acceptsGzip(r.Header) {
			coding = "gzip"
		}
		r.Header.Set("Accept-Encoding", coding)
	}
	attempt, _ := store.AttemptFrom(ctx)
	r.Header.Set(HeaderID, attempt.ID.String())
	r.Header.Set(HeaderFence, strconv.FormatInt(attempt.Fence, 10))
	r.Header.Set(HeaderFingerprint, attempt.Fingerprint.String())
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
