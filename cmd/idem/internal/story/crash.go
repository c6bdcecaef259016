package story

import (
	"net/http"
	"sync"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/demo"
)

type crashPoint int

const (
	beforeCommit crashPoint = iota + 1
	afterCommit
)

// crashing is the ledger, dropping its connection once for each key in the plan. To
// the gateway that is exactly what a crash looks like.
type crashing struct {
	ledger *demo.Ledger
	plan   sync.Map // key to crashPoint
}

func (c *crashing) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	point, planned := c.plan.LoadAndDelete(r.Header.Get(server.HeaderKey))
	if !planned {
		c.ledger.ServeHTTP(w, r)
		return
	}
	if point == afterCommit {
		c.ledger.ServeHTTP(unanswered{w}, r)
	}
	panic(http.ErrAbortHandler)
}

// unanswered loses the answer.
type unanswered struct{ http.ResponseWriter }

func (unanswered) WriteHeader(int) {}

func (unanswered) Write(p []byte) (int, error) { return len(p), nil }
