package server

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// witness is the ResponseWriter of an observed request that protection would have run. It
// passes everything on, and judges the answer as protection would have.
type witness struct {
	http.ResponseWriter
	caller   context.Context
	outcomes protocol.Policy
	answered bool
	outcome  store.Outcome
	cause    string
}

type witnessKey struct{}

// witnessed serves the request, and calls tell once with how its attempt would have ended. That
// is at the max execution if the handler is still running then.
func (x *exchange) witnessed(tell func(outcome store.Outcome, cause string)) {
	var once sync.Once
	overdue := time.AfterFunc(x.route.MaxExecution, func() {
		once.Do(func() { tell(store.Unknown, "it passed the max execution") })
	})
	w, r, returned := &witness{ResponseWriter: x.w, caller: x.r.Context(), outcomes: x.route.outcomes, outcome: store.Executed}, x.rewound(), false
	defer func() {
		overdue.Stop()
		if !returned {
			w.settle(store.Unknown, "the response broke off")
		}
		once.Do(func() { tell(w.outcome, w.cause) })
	}()
	x.next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), witnessKey{}, w)))
	w.judge(http.StatusOK)
	returned = true
}

// tellWitness gives the outcome of r to its witness, if it has one.
func tellWitness(r *http.Request, outcome store.Outcome, cause string) {
	if w, ok := r.Context().Value(witnessKey{}).(*witness); ok {
		w.settle(outcome, cause)
	}
}

// settle ignores what follows a caller's hang-up, which would not have disturbed a protected request.
func (w *witness) settle(outcome store.Outcome, cause string) {
	if w.caller.Err() == nil {
		w.answered, w.outcome, w.cause = true, outcome, cause
	}
}

func (w *witness) judge(status int) {
	if status >= http.StatusOK && !w.answered {
		outcome, why := w.outcomes.Judge(protocol.Answer{Status: status, Effect: w.Header().Values(HeaderEffect), Header: w.Header()})
		w.settle(outcome, fmt.Sprintf("answered %d%s", status, why))
	}
}

func (w *witness) WriteHeader(status int) {
	w.judge(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *witness) Write(p []byte) (int, error) {
	w.judge(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

// Flush and Hijack are for handlers that look for them on the writer itself.
func (w *witness) Flush() {
	w.judge(http.StatusOK)
	_ = http.NewResponseController(w.ResponseWriter).Flush() // The next write fails too.
}

func (w *witness) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *witness) Unwrap() http.ResponseWriter { return w.ResponseWriter }
