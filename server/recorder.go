package server

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// maxHeldResponse is how much of a response is held back until its record is
// stored, if the budget has room. A larger one is streamed, all but its last byte.
const maxHeldResponse = 16 << 20

// recorder is the ResponseWriter of a protected handler. It has no Unwrap, so the
// handler can reach the real writer only through it, and only until close.
type recorder struct {
	account *account
	header  http.Header // the handler's own, to change as it likes
	judge   func(response) (outcome store.Outcome, why string)

	mu   sync.Mutex
	ctx  context.Context
	real http.ResponseWriter // nil once closed
	response
	// patience is how much longer a streamed response may wait for its caller. After
	// that the caller is dropped, so that the handler can end before its deadline.
	patience time.Duration
}

// response is what a handler has answered so far.
type response struct {
	status   int
	sent     http.Header // as it stood at WriteHeader
	effect   []string    // its Idempotency-Effect
	declared int64       // its Content-Length, or -1
	size     int64
	body     []byte // what the caller has yet to get
	trailer  http.Header

	// What the status and header mean for the key, if the rest of the response comes.
	outcome store.Outcome
	why     string

	// listenUntil is when the handler is cancelled, if it has called Listen.
	listenUntil time.Time

	upstream  *url.URL // from SentTo
	rerun     bool
	late      bool // the status came after the deadline
	streaming bool // the caller has had the start, and body has only the last byte
	dropped   bool // the caller can't be given the rest
	failure   failure
	reason    string
}

// failure is a way for an attempt to end with no answer of its own.
type failure int

const (
	answered failure = iota
	notSent
	brokeOff
)

func (rec *recorder) Header() http.Header { return rec.header }

func (rec *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %d", status)) // as net/http does
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.start(status)
}

// start fixes the status and header. Informational responses are dropped.
func (rec *recorder) start(status int) {
	if rec.status != 0 || status < http.StatusOK {
		return
	}
	rec.status, rec.sent, rec.declared, rec.late = status, rec.header.Clone(), -1, rec.ctx.Err() != nil
	maps.DeleteFunc(rec.sent, func(name string, values []string) bool {
		if strings.EqualFold(name, HeaderEffect) {
			rec.effect = append(rec.effect, values...)
		}
		return protocol.SpeaksForKey(name)
	})
	rec.outcome, rec.why = rec.judge(rec.response)
	if text := rec.sent.Get("Content-Length"); text != "" && bodyAllowed(status) {
		if length, err := strconv.ParseUint(text, 10, 63); err == nil {
			rec.declared = int64(length)
		}
	}
}

func bodyAllowed(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}

// Write never fails for the caller's sake: a handler that gave up half way would
// leave an unknown outcome.
func (rec *recorder) Write(p []byte) (int, error) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.start(http.StatusOK)
	switch {
	case len(p) == 0:
		return 0, nil
	case !bodyAllowed(rec.status):
		return 0, http.ErrBodyNotAllowed
	case rec.declared >= 0 && rec.size+int64(len(p)) > rec.declared:
		return 0, http.ErrContentLength
	}
	rec.size += int64(len(p))
	if rec.hold(len(p)) {
		rec.body = append(rec.body, p...)
	} else {
		rec.stream(p)
	}
	return len(p), nil
}

// hold reports whether n more bytes are to be buffered.
func (rec *recorder) hold(n int) bool {
	if rec.size <= store.MaxResponseBody {
		// The work has run, so its answer is kept even if that refuses other requests.
		rec.account.adjust(n)
		return true
	}
	return rec.real != nil && !rec.streaming && rec.size <= maxHeldResponse && rec.account.take(n)
}

// stream passes on all but the last byte, for which the caller waits until the
// record is stored.
func (rec *recorder) stream(p []byte) {
	if rec.real == nil || rec.dropped || rec.withheld() {
		return
	}
	if !rec.streaming {
		rec.streaming = true
		rec.present(rec.real.Header())
		rec.real.WriteHeader(rec.status)
	}
	last := len(p) - 1
	rec.toCaller(func() error {
		if _, err := rec.real.Write(rec.body); err != nil {
			return err
		}
		_, err := rec.real.Write(p[:last])
		return err
	})
	rec.body = []byte{p[last]}
}

// toCaller runs a write on the real writer, within the patience that is left.
func (rec *recorder) toCaller(write func() error) {
	control, began := http.NewResponseController(rec.real), time.Now()
	_ = control.SetWriteDeadline(began.Add(rec.patience))
	if rec.dropped = write() != nil; !rec.dropped {
		_ = control.SetWriteDeadline(time.Time{})
	}
	rec.patience -= time.Since(began)
}

// Flush fixes the header, and sends nothing of a response that is still held.
func (rec *recorder) Flush() {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.start(http.StatusOK)
	if rec.streaming && rec.real != nil && !rec.dropped {
		rec.toCaller(func() error {
			_ = http.NewResponseController(rec.real).Flush() // a broken connection fails the next write
			return nil
		})
	}
}

// SetWriteDeadline lets a handler extend its server's WriteTimeout.
func (rec *recorder) SetWriteDeadline(deadline time.Time) error {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.real == nil {
		return http.ErrHandlerTimeout
	}
	return http.NewResponseController(rec.real).SetWriteDeadline(deadline)
}

// SetReadDeadline has nothing to do: the body has been read.
func (*recorder) SetReadDeadline(time.Time) error { return nil }

// EnableFullDuplex has nothing to do: the body stays readable after a write.
func (*recorder) EnableFullDuplex() error { return nil }

// fail records that the handler has no answer. A response that has begun proves
// that something was sent.
func (rec *recorder) fail(how failure, reason string) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.status != 0 {
		how = brokeOff
	}
	if how > rec.failure {
		rec.failure, rec.reason = how, reason
	}
}

// finish is called when the handler has returned.
func (rec *recorder) finish() response {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	switch {
	case rec.failure != answered:
	case rec.status != 0 && rec.size < rec.declared:
		rec.failure, rec.reason = brokeOff, "the response was shorter than its Content-Length"
	case rec.interrupted() && (rec.status == 0 || rec.declared < 0 && bodyAllowed(rec.status)):
		// A handler that returns on cancellation has not answered an empty 200, and one
		// that was writing may have stopped half way.
		rec.failure, rec.reason = brokeOff, "the handler was cancelled before it had answered"
	default:
		rec.start(http.StatusOK)
		rec.trailer = trailers(rec.header, rec.sent)
	}
	return rec.response
}

// interrupted reports whether the handler's cancellation may have cut its answer short.
// A handler that begins to answer after its cancellation has chosen to.
func (rec *recorder) interrupted() bool {
	if !rec.listenUntil.IsZero() {
		return !time.Now().Before(rec.listenUntil)
	}
	return rec.ctx.Err() != nil && !rec.late
}

func trailers(final, sent http.Header) http.Header {
	trailer := http.Header{}
	for name := range protocol.Items(sent["Trailer"]) {
		trailer[http.CanonicalHeaderKey(name)] = final.Values(name)
	}
	for name, values := range final {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			trailer[name] = values
		}
	}
	maps.DeleteFunc(trailer, func(name string, _ []string) bool {
		return protocol.SpeaksForKey(strings.TrimPrefix(name, http.TrailerPrefix))
	})
	return trailer
}

// close takes the real writer back. A handler that is still running can go on
// writing, for the sake of its late result.
func (rec *recorder) close() response {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.real = nil
	return rec.response
}
