package sqltx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

var (
	errUnprotected = errors.New("the request has no attempt")
	errBadHeaders  = fmt.Errorf("%s, %s or %s is not as the gateway sends it", protocol.HeaderID, protocol.HeaderFence, protocol.HeaderFingerprint)
)

// Serve runs work in a transaction and writes the whole answer to w, so what is
// sent is what the row holds. Read and validate the request before calling it, and
// put the answer's headers in the Response: of those on w, only Content-Type is
// stored, since the others may be outer middleware's and fit only this request.
//
// The attempt comes from the middleware, or else from the gateway's headers. An
// upstream must therefore be reachable only through the gateway.
//
// Serve can't see what the handler did before calling it. So a rollback frees the key
// only on a route that names this database's reconciler, which declares that the handler
// has no other effect. On any other route the caller is told that the outcome is
// unknown. The work does not run on a route that names another database.
func (e *Effects[T]) Serve(w http.ResponseWriter, r *http.Request, work Work[T]) {
	settled := func(ctx context.Context, tx T) (store.Response, error) {
		response, err := work(ctx, tx)
		if err != nil {
			return response, err
		}
		return settle(response, w.Header().Get("Content-Type"))
	}

	verdict := store.Verdict{Outcome: store.NoEffect}
	attempt, err := attemptOf(r)
	protected, named := !errors.Is(err, errUnprotected), attempt.FencedBy == e.config.Name
	switch {
	case !protected && e.config.AllowUnprotected:
		verdict, err = e.runUnprotected(r.Context(), settled)
	case err != nil:
	case !named && attempt.FencedBy != "":
		err = fmt.Errorf("the route names reconciler %q, which would not see a commit in this database, whose Config.Name is %q", attempt.FencedBy, e.config.Name)
	default:
		verdict, err = e.run(r.Context(), attempt, settled)
	}
	if err == nil {
		// Elsewhere this may be a rerun, which the gateway does not tell its upstream. A
		// refusal is then the route's to judge, as it is for any handler.
		if named || verdict.Response.Status < http.StatusMultipleChoices || judge(verdict.Response, false) != nil {
			w.Header().Set(protocol.HeaderEffect, protocol.Effect(store.Executed))
		}
		send(w, verdict.Response)
		return
	}

	// An answer from here on is never "final": stored as the key's answer, it would hide
	// the payment's real one.
	effect := store.Unknown
	if named && !attempt.Rerun && verdict.Outcome != store.Unknown {
		effect = store.NoEffect
	}
	w.Header().Set(protocol.HeaderEffect, protocol.Effect(effect))
	inDoubt := verdict.Outcome == store.Unknown || protected && effect == store.Unknown
	if _, answered := errors.AsType[notFinal](err); answered && !inDoubt {
		delete(verdict.Response.Header, protocol.HeaderEffect)
		send(w, verdict.Response)
		return
	}
	e.config.Logger.WarnContext(r.Context(), "sqltx: the request's work did not complete", "id", attempt.ID, "route_names_this_database", named, "error", err)
	switch {
	case inDoubt && !protected:
		// OUTCOME_UNKNOWN invites a retry, and nothing would keep that from running again.
		protocol.NewProblem(protocol.UpstreamFailed, "").Write(w)
		return
	case inDoubt:
		err = store.ErrInDoubt
	}
	problemOf(err, store.Result{ID: attempt.ID, Verdict: verdict}).Write(w)
}

func send(w http.ResponseWriter, response store.Response) {
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.Status)
	_, _ = w.Write(response.Body) // a caller that has gone will retry
}

// problemOf keeps the text of the work's errors from the caller.
func problemOf(err error, result store.Result) *protocol.Problem {
	switch {
	case errors.Is(err, errUnprotected):
		return protocol.NewProblem(protocol.MissingKey, "Send the request through idem, with an Idempotency-Key header.")
	case errors.Is(err, errBadHeaders):
		return protocol.Problemf(protocol.InvalidKey, "Nothing was done: %v.", err)
	// The work's own errors may wrap these too, when it calls another store.
	case err == store.ErrInDoubt, err == store.ErrMismatch, err == store.ErrResponseNotKept: //nolint:errorlint // see above
		return protocol.ProblemOf(err, result)
	}
	return protocol.NewProblem(protocol.RolledBack, "")
}

func (e *Effects[T]) runUnprotected(ctx context.Context, work Work[T]) (store.Verdict, error) {
	var response store.Response
	if err := e.transact(ctx, e.config.Isolation, func(tx transaction[T]) (err error) {
		if response, err = work(ctx, tx.handle()); err != nil {
			return err
		}
		return judge(response, false)
	}); err != nil {
		return failed(err)
	}
	return store.Verdict{Outcome: store.Executed, Response: response}, nil
}

func attemptOf(r *http.Request) (store.Attempt, error) {
	attempt, ok := store.AttemptFrom(r.Context())
	if ok {
		return attempt, nil
	}
	id, fence := r.Header.Get(protocol.HeaderID), r.Header.Get(protocol.HeaderFence)
	if id == "" && fence == "" {
		return attempt, errUnprotected
	}
	var idErr, fenceErr error
	attempt.ID, idErr = store.ParseID(id)
	attempt.Fence, fenceErr = strconv.ParseInt(fence, 10, 64)
	attempt.FencedBy = r.Header.Get(protocol.HeaderFencedBy)
	// A fingerprint is written like an id. Without one, the row matches any request.
	fingerprint, fingerprintErr := store.ParseID(cmp.Or(r.Header.Get(protocol.HeaderFingerprint), store.ID{}.String()))
	attempt.Fingerprint = store.Fingerprint(fingerprint)
	if cmp.Or(idErr, fenceErr, fingerprintErr) != nil || attempt.Fence < 1 {
		return attempt, errBadHeaders
	}
	return attempt, nil
}

// settle makes every choice that net/http would otherwise make after the row was
// written.
func settle(response store.Response, contentType string) (store.Response, error) {
	header := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(response.Header)) {
		for _, value := range response.Header[name] {
			header.Add(name, strings.ToValidUTF8(value, "\uFFFD")) // as JSON holds it
		}
	}
	response.Header, response.Status = header, cmp.Or(response.Status, http.StatusOK)
	if response.Status == http.StatusNoContent || response.Status == http.StatusNotModified {
		response.Body = nil
	}
	if _, set := header["Content-Type"]; !set && len(response.Body) > 0 {
		header.Set("Content-Type", cmp.Or(contentType, http.DetectContentType(response.Body)))
	}
	if response.Status < 200 || response.Status > 599 {
		return response, fmt.Errorf("sqltx: %d is not a final HTTP status", response.Status)
	}
	return response, nil
}
