package server

import (
	"github.com/idem/idem/server/internal/breaker"
	"github.com/idem/idem/server/internal/findings"
	"github.com/idem/idem/store"
)

// State is what a middleware holds beyond one request: the bytes that count against MaxBuffered,
// the breakers, and what Observe mode has seen. The zero value is ready for use.
//
// To change settings while serving, make a new middleware with the same State and runner, and
// send new requests to it. Open requests finish under the old one. Make them one at a time.
type State struct {
	seat     store.Seat
	budget   budget
	breakers *breaker.Set
	observed recentKeys
	findings findings.Log
}
