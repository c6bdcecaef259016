package server

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/idem/idem/server/internal/coding"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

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

// answerFromRecord answers with what Runner.Do returned in place of the handler's response.
func (x *exchange) answerFromRecord(result store.Result, err error) {
	if err == nil {
		x.replay(result.Response)
		return
	}
	p, ok := errors.AsType[*protocol.Problem](err)
	if !ok {
		p = protocol.ProblemOf(err, result)
	}
	if x.route.acknowledges(p) {
		x.replay(store.Response{Status: p.OriginalStatus})
		return
	}
	x.refuse(p)
}

// answerIfKnown answers a request that may not run from its key's record, and reports false
// if the key is free. unread tells that it was too large to get a fingerprint.
func (x *exchange) answerIfKnown(request store.Request, unread bool) bool {
	request.NoStart = true
	result, err := x.do(request, nil)
	x.noteResult(result)
	switch {
	case errors.Is(err, store.ErrNotStarted):
		return false
	case unread && errors.Is(err, store.ErrMismatch):
		p := protocol.NewProblem(protocol.TooLarge, "The request is too large to be compared with the one that first used this key. "+
			"That one has run or may have, so ask the service for its result. Another key could run it twice.")
		p.ID = result.ID.String()
		x.refuse(p)
	default:
		x.answerFromRecord(result, err)
	}
	return true
}
