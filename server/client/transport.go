package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Defaults of Transport.
const (
	DefaultMaxElapsed = 3 * time.Minute
	DefaultTryTimeout = 75 * time.Second
	DefaultMinDelay   = 250 * time.Millisecond
	DefaultMaxDelay   = 10 * time.Second
)

const (
	// maxRequestCopy bounds the copy of a body that has no GetBody.
	maxRequestCopy = 32 << 20
	// maxResponseCopy is the largest response that idem replays. Up to this size,
	// one that breaks off is retried.
	maxResponseCopy = 1 << 20
)

var (
	// ErrNoKey means that a POST or PATCH had no key, and was not sent.
	ErrNoKey = errors.New("the request needs an idempotency key")
	// ErrOutcomeUnknown means that no answer came and the request may have run.
	// Send it again later, with the same key.
	ErrOutcomeUnknown = errors.New("the outcome is unknown: retry with the same key")
)

// Transport is an http.RoundTripper that resends a request, with the same key and
// bytes, after a lost or broken response, a 5xx, 408, 425 or 429, or another error that
// asks for a retry. It does not resend after a replay or Stripe-Should-Retry: false.
//
// It is safe only towards a server that honours the key. So if an http.Client follows a
// redirect to anything but another spelling of the URL, that request is sent once.
//
// It never makes a key: one made here would die with the call, and the caller's own
// retry would be a second payment. A POST or PATCH without one gets ErrNoKey.
// Other requests without one are sent once, untouched.
//
// When time runs out it returns the last answer, or ErrOutcomeUnknown if the last
// try had none. The zero value is ready to use, by several goroutines at once.
type Transport struct {
	// Base sends each try. The default is http.DefaultTransport.
	Base http.RoundTripper
	// Header carries the key, if it is not Idempotency-Key or X-Idempotency-Key.
	Header string
	// MaxElapsed is the time after which no further try starts (3 minutes). The
	// request's context can end the tries sooner.
	MaxElapsed time.Duration
	// TryTimeout abandons a try that hangs (75 s). Keep it above the server's max
	// execution, so that a slow payment is awaited.
	TryTimeout time.Duration
	// The pause between tries grows from MinDelay (250 ms) to MaxDelay (10 s), with
	// jitter. It is never shorter than Retry-After.
	MinDelay, MaxDelay time.Duration
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !t.hasKey(req) {
		if req.Method != http.MethodPost && req.Method != http.MethodPatch {
			return t.base().RoundTrip(req)
		}
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, fmt.Errorf("%w in its %s header: see DeriveKey and OpenKeyFile", ErrNoKey, cmp.Or(t.Header, KeyHeader))
	}
	req, err := resendable(req)
	if err != nil {
		return nil, err
	}

	ctx := req.Context()
	giveUp := time.Now().Add(cmp.Or(t.MaxElapsed, DefaultMaxElapsed))
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(giveUp) {
		giveUp = deadline
	}
	once := diverted(req)
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval = cmp.Or(t.MinDelay, DefaultMinDelay)
	delays.MaxInterval = cmp.Or(t.MaxDelay, DefaultMaxDelay)
	for {
		resp, err := t.try(req)
		delay := delays.NextBackOff()
		if err != nil {
			_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
			if once || untrusted || delay > time.Until(giveUp) {
				return nil, fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
			}
		} else {
			if delay = max(delay, retryAfter(resp)); once || !retryable(resp) || delay > time.Until(giveUp) {
				return resp, nil
			}
			resp.Body.Close()
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrOutcomeUnknown, context.Cause(ctx))
		}
	}
}

func (t *Transport) base() http.RoundTripper { return cmp.Or(t.Base, http.DefaultTransport) }

func (t *Transport) hasKey(req *http.Request) bool {
	if t.Header != "" {
		return req.Header.Get(t.Header) != ""
	}
	return req.Header.Get(KeyHeader) != "" || req.Header.Get("X-"+KeyHeader) != ""
}

// try sends req once, and reads the response so that a break in it is an error.
func (t *Transport) try(req *http.Request) (*http.Response, error) {
	body, err := req.GetBody()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(cmp.Or(t.TryTimeout, DefaultTryTimeout), func() { cancel(context.DeadlineExceeded) })
	defer timer.Stop()
	req = req.Clone(ctx)
	req.Body = body

	resp, err := t.base().RoundTrip(req)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Request = cmp.Or(resp.Request, req) // OutcomeOf finds the redirects through it
	closeBody := resp.Body.Close
	resp.Body = readCloser{resp.Body, func() error { defer cancel(nil); return closeBody() }}
	if _, err := peek(resp, maxResponseCopy); err != nil {
		resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

// resendable returns a copy of req that has GetBody, and closes req's body.
func resendable(req *http.Request) (*http.Request, error) {
	req = req.Clone(req.Context())
	if req.Body == nil || req.Body == http.NoBody {
		req.GetBody = func() (io.ReadCloser, error) { return http.NoBody, nil }
		return req, nil
	}
	defer req.Body.Close()
	if req.GetBody == nil {
		body, err := io.ReadAll(http.MaxBytesReader(nil, req.Body, maxRequestCopy))
		if err != nil {
			return nil, fmt.Errorf("copying the body, which needs GetBody above %d MiB: %w", maxRequestCopy>>20, err)
		}
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}
	return req, nil
}

// retryAfter returns the wait that resp asks for plus up to a quarter, so that
// callers who were refused together don't return together.
func retryAfter(resp *http.Response) time.Duration {
	value := resp.Header.Get("Retry-After")
	var wait time.Duration
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(value); err == nil {
		wait = max(0, time.Until(at))
	}
	return max(wait, wait+rand.N(wait/4+1))
}
