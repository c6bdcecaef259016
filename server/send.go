package server

import (
	"net/http"
	"time"
)

// socketBuffer is what a connection takes in without the caller reading.
const socketBuffer = 16 << 10

// send writes a response whose header is in place.
func (x *exchange) send(status int, body []byte) {
	x.note(status, "")
	if len(body) > socketBuffer {
		x.limitSend()
	}
	x.w.WriteHeader(status)
	if len(body) > 0 {
		_, _ = x.w.Write(body) // a caller that has gone will retry
	}
}

// postponeWriteTimeout makes a server's WriteTimeout count from the latest time at which
// the answer can be ready. Otherwise a slow payment would run, and its caller get nothing.
func (x *exchange) postponeWriteTimeout() {
	if srv, ok := x.r.Context().Value(http.ServerContextKey).(*http.Server); ok && srv.WriteTimeout > 0 {
		ready := time.Now().Add(*x.route.Wait).Add(x.route.MaxExecution).Add(storeTime)
		_ = http.NewResponseController(x.w).SetWriteDeadline(ready.Add(srv.WriteTimeout))
	}
}

// storeTime covers a claim and a finish that each take as long as the store allows.
const storeTime = 10 * time.Second

// limitSend keeps a caller that does not read from holding a response for ever.
func (x *exchange) limitSend() {
	_ = http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(x.config.ClientTimeout))
}

// abort breaks off a response that has begun, so that it can't pass for whole. The
// deadline does that even where outer middleware swallows the panic.
func (x *exchange) abort() {
	_ = http.NewResponseController(x.w).SetWriteDeadline(time.Unix(1, 0))
	panic(http.ErrAbortHandler)
}
