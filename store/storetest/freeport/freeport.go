// Package freeport picks loopback addresses for servers that must know theirs in
// advance, or come back on it after a restart.
package freeport

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
)

// The ports lie below the range that systems give to outgoing connections, any of
// which could otherwise take one while its server is down.
const (
	first, count = 12000, 20000
	maxTries     = 100
)

var given sync.Map

// Address returns a free 127.0.0.1:PORT that this process has not been given before.
func Address(t testing.TB) string {
	t.Helper()
	for range maxTries {
		address := fmt.Sprintf("127.0.0.1:%d", first+rand.IntN(count))
		if _, repeated := given.LoadOrStore(address, nil); repeated {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
	t.Fatal("no free port on loopback")
	return ""
}
