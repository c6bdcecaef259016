package sqltx

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem/store"
)

const (
	idHeader          = "Idempotency-Id"
	fenceHeader       = "Idempotency-Fence"
	fingerprintHeader = "Idempotency-Fingerprint"
	effectHeader      = "Idempotency-Effect"
)

var effectNames = map[store.Outcome]string{store.Executed: "final", store.NoEffect: "none", store.Unknown: "unknown"}

var errUnprotected = errors.New("the request has no attempt")

// retryLater rolls back work whose answer asks the caller to try again.
type retryLater struct{ response store.Response }

func (retryLater) Error() string { return "the work asked for a retry" }

// Serve runs work in a transaction and writes the whole answer to w, so what is
// sent is what the row holds. Read and validate the request before calling it, and
// put the answer's headers in the Response: of those on w, only Content-Type is
// stored, since the others may be outer middleware's and fit only this request.
//
// The attempt comes from the middleware, or else from the gateway's headers. An
// upstream must therefore be reachable only through the gateway.
//
// An answer of 401, 408, 425, 429 or 5xx is sent, but rolls back and frees the
// key. Any other commits. An error is logged, and the caller is told to retry.
func (e *Effects[T]) Serve(w http.ResponseWriter, r *http.Request, work Work[T]) {
	settled := func(ctx context.Context, tx T) (store.Response, error) {
		response, err := work(ctx, tx)
		if err != nil {
			return response, err
		}
		return settle(response, w.Header().Get("Content-Type"))
	}

	var verdict store.Verdict
	attempt, err := attemptOf(r)
	switch {
	case err == nil:
		verdict, err = e.run(r.Context(), attempt, settled)
	case errors.Is(err, errUnprotected) && e.config.AllowUnprotected:
		verdict, err = e.runUnprotected(r.Context(), settled)
	default:
		verdict.Outcome = store.NoEffect
	}

	if retry, ok := errors.AsType[retryLater](err); ok {
		verdict.Response = retry.response
	} else if err != nil {
		e.config.Logger.WarnContext(r.Context(), "sqltx: the request's work did not complete", "id", attempt.ID, "error", err)
		verdict = refusal(verdict, err)
	}
	maps.Copy(w.Header(), verdict.Response.Header)
	w.Header().Set(effectHeader, effectNames[verdict.Outcome])
	w.WriteHeader(verdict.Response.Status)
	_, _ = w.Write(verdict.Response.Body) // a caller that has gone will retry
}

func (e *Effects[T]) runUnprotected(ctx context.Context, work Work[T]) (store.Verdict, error) {
	verdict := store.Verdict{Outcome: store.Executed}
	if err := e.transact(ctx, e.config.Isolation, func(tx transaction[T]) (err error) {
		verdict.Response, err = work(ctx, tx.handle())
		return err
	}); err != nil {
		return failed(err)
	}
	return verdict, nil
}

func attemptOf(r *http.Request) (store.Attempt, error) {
	attempt, ok := store.AttemptFrom(r.Context())
	if ok {
		return attempt, nil
	}
	id, fence := r.Header.Get(idHeader), r.Header.Get(fenceHeader)
	if id == "" && fence == "" {
		return attempt, errUnprotected
	}
	var idErr, fenceErr error
	attempt.ID, idErr = store.ParseID(id)
	attempt.Fence, fenceErr = strconv.ParseInt(fence, 10, 64)
	// A fingerprint is written like an id. Without one, the row matches any request.
	fingerprint, fingerprintErr := store.ParseID(cmp.Or(r.Header.Get(fingerprintHeader), store.ID{}.String()))
	attempt.Fingerprint = store.Fingerprint(fingerprint)
	if cmp.Or(idErr, fenceErr, fingerprintErr) != nil || attempt.Fence < 1 {
		return attempt, errBadHeaders
	}
	return attempt, nil
}

var errBadHeaders = fmt.Errorf("%s, %s or %s is not as the gateway sends it", idHeader, fenceHeader, fingerprintHeader)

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
	switch status := response.Status; {
	case status < 200 || status > 599:
		return response, fmt.Errorf("sqltx: %d is not a final HTTP status", status)
	case status >= 500, status == http.StatusUnauthorized, status == http.StatusRequestTimeout,
		status == http.StatusTooEarly, status == http.StatusTooManyRequests:
		return response, retryLater{response}
	}
	return response, nil
}

// problem has the shape of idem's own errors.
type problem struct {
	Type           string `json:"type"`
	Title          string `json:"title"`
	Status         int    `json:"status"`
	Code           string `json:"code"`
	Detail         string `json:"detail"`
	OriginalStatus int    `json:"original_status,omitempty"`
	Error          struct {
		Type    string `json:"type"`
		Code    string `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
}

// refusal answers for work that did not complete. It is never "final": stored as
// the key's answer, it would hide the payment's real one.
func refusal(verdict store.Verdict, err error) store.Verdict {
	p := problem{Type: "about:blank"}
	p.Error.Type = "idempotency_error"
	header := http.Header{"Content-Type": {"application/problem+json"}}
	outcome := store.NoEffect
	switch {
	case verdict.Outcome == store.Unknown:
		outcome = store.Unknown
		p.Status, p.Code = http.StatusServiceUnavailable, "OUTCOME_UNKNOWN"
		p.Detail = "The request may have taken effect. Retry with the same key, never with a new one."
	case verdict.Discard:
		p.Status, p.Code, p.OriginalStatus = http.StatusGone, "RESPONSE_NOT_KEPT", verdict.Response.Status
		p.Detail = "This key has run, and its response is no longer kept. Do not send the request again with a new key."
	case errors.Is(err, store.ErrMismatch):
		p.Status, p.Code = http.StatusUnprocessableEntity, "PAYLOAD_MISMATCH"
		p.Detail = "This key was first used with a different request. Use a new key for a new request."
	case errors.Is(err, errUnprotected):
		p.Status, p.Code = http.StatusBadRequest, "MISSING_IDEMPOTENCY_KEY"
		p.Detail = "Nothing was done. Send the request through idem, with an Idempotency-Key header."
	case errors.Is(err, errBadHeaders):
		p.Status, p.Code, p.Detail = http.StatusBadRequest, "INVALID_IDEMPOTENCY_KEY", "Nothing was done: "+err.Error()+"."
	default:
		// Not 503: the gateway would take a run of those for an outage.
		p.Status, p.Code = http.StatusInternalServerError, "ROLLED_BACK"
		p.Detail = "This attempt failed and changed nothing. Retry with the same key."
	}
	if p.Status >= http.StatusInternalServerError {
		p.Error.Type = "api_error"
		header.Set("Retry-After", "1")
	}
	p.Title, p.Error.Code, p.Error.Message = http.StatusText(p.Status), p.Code, p.Detail
	body, _ := json.Marshal(p) // strings and numbers cannot fail
	return store.Verdict{Outcome: outcome, Response: store.Response{Status: p.Status, Header: header, Body: body}}
}
