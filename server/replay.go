package server

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/idem/idem/server/internal/coding"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// socketBuffer is what a connection takes in without the caller reading.
const socketBuffer = 16 << 10

// replay answers from a record.
func (x *exchange) replay(response store.Response) {
	if len(response.Body) > socketBuffer && !x.account.take(len(response.Body)) {
		x.refuse(protocol.NewProblem(protocol.Overloaded, ""))
		return
	}
	// Filtered again, since reconcilers and operators write responses too.
	stored := protocol.Replayable(response.Header)
	if _, declared := stored["Content-Length"]; declared {
		stored.Set("Content-Length", strconv.Itoa(len(response.Body)))
	}
	var inflated io.Reader
	if coding.Of(stored["Content-Encoding"]...) == coding.Gzip && !coding.AcceptsGzip(x.r.Header) {
		if reader, err := gzip.NewReader(bytes.NewReader(response.Body)); err == nil {
			inflated = reader
			for _, name := range [...]string{"Content-Encoding", "Content-Length", "Content-Digest", "Repr-Digest"} {
				delete(stored, name)
			}
		}
	}
	header := x.w.Header()
	mergeHeader(header, stored)
	header.Set(HeaderReplayed, "true")
	header.Set(protocol.HeaderReplayedAlias, "true")

	// Work that was not HTTP may have left the status out.
	status := cmp.Or(response.Status, http.StatusOK)
	if inflated == nil {
		x.send(status, response.Body)
		return
	}
	x.send(status, nil)
	x.limitSend()
	if _, err := io.Copy(x.w, inflated); err != nil {
		x.abort()
	}
}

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
