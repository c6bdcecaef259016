package testenv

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
	firstPort, portCount = 12000, 20000
	maxTries             = 100
)

var given sync.Map

// FreeAddress returns a free 127.0.0.1:PORT that this process has not been given before,
// for a server that must know its address in advance or come back on it after a restart.
// Until the test ends, no other process is given it.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for range maxTries {
		port := firstPort + rand.IntN(portCount)
		address := fmt.Sprintf("127.0.0.1:%d", port)
		if _, repeated := given.LoadOrStore(address, nil); repeated || !reserve(t, port) {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			// A process that another test is starting has a copy of the socket until it execs.
			AwaitClosed(t, address)
			return address
		}
	}
	t.Fatal("no free port on loopback")
	return ""
}

// reserve holds a UDP port that stands for a TCP port. It has another number, since a server may want
// both of its own.
func reserve(t testing.TB, port int) bool {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port + portCount})
	if err == nil {
		t.Cleanup(func() { _ = socket.Close() })
	}
	return err == nil
}

// AwaitClosed returns once nothing listens on address.
func AwaitClosed(t testing.TB, address string) {
	t.Helper()
	Await(t, func() bool {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			_ = conn.Close()
		}
		return err != nil
	}, address+" is open")
}
