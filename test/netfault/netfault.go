// Package netfault is a TCP proxy on loopback whose links can be delayed, stalled
// and made to lose data, for tests of partitions and lost replies.
package netfault

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"
)

const (
	chunkSize = 32 << 10
	// maxChunks bounds the data on its way in one direction of one connection.
	maxChunks = 1024
)

// Fault is what a Link does to data. The zero value passes it on at once.
type Fault struct {
	// Delay is added to each byte's journey, without limiting the throughput.
	Delay time.Duration
	// Stall holds data, and the news of a close, until it is lifted: TCP's view of a black hole.
	Stall bool
	// Drop loses the next data to arrive, and breaks its connection.
	Drop bool
}

// Link is one direction between two parties. The zero value is healthy.
type Link struct {
	mu      sync.Mutex
	fault   Fault
	changed chan struct{}
}

// Set applies a fault to present and future connections.
func (l *Link) Set(f Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = f
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

func (l *Link) state() (Fault, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.fault, l.changed
}

// Route leads to a "tcp" or "unix" address over two links: towards it, and back.
type Route struct {
	Network, Address string
	Out, Back        *Link
}

// Proxy forwards a new loopback address, which it returns, until the test ends.
func Proxy(t testing.TB, route Route) string {
	t.Helper()
	return serve(t, func(net.Conn) (Route, bool) { return route, true })
}

// Tunnel is Proxy for a process's HTTPS_PROXY, and refuses any HOST:PORT but those in
// routes. With a tunnel each, processes can share one address for a peer and still
// reach it over links of their own.
func Tunnel(t testing.TB, routes map[string]Route) string {
	t.Helper()
	return serve(t, func(client net.Conn) (Route, bool) {
		// The client sends nothing more until it is answered, so no data is left in the buffer.
		req, err := http.ReadRequest(bufio.NewReader(client))
		if err != nil || req.Method != http.MethodConnect {
			return Route{}, false
		}
		route, known := routes[req.Host]
		if known {
			_, err = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		}
		return route, known && err == nil
	})
}

func serve(t testing.TB, find func(net.Conn) (Route, bool)) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { forward(ctx, client, find) })
		}
	})
	return listener.Addr().String()
}

func forward(ctx context.Context, client net.Conn, find func(net.Conn) (Route, bool)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	route, found := find(client)
	if !found {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, route.Network, route.Address)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	var pumps sync.WaitGroup
	pumps.Go(func() { defer cancel(); route.Out.deliver(ctx, route.Out.receive(ctx, client), server) })
	pumps.Go(func() { defer cancel(); route.Back.deliver(ctx, route.Back.receive(ctx, server), client) })
	pumps.Wait()
}

// chunk is data, or with none the end of the stream.
type chunk struct {
	data []byte
	due  time.Time
}

func (l *Link) receive(ctx context.Context, from net.Conn) <-chan chunk {
	chunks := make(chan chunk, maxChunks)
	go func() {
		buf := make([]byte, chunkSize)
		for {
			n, err := from.Read(buf)
			fault, _ := l.state()
			select {
			case chunks <- chunk{append([]byte(nil), buf[:n]...), time.Now().Add(fault.Delay)}:
			case <-ctx.Done():
				return
			}
			if n == 0 && err != nil {
				return
			}
		}
	}()
	return chunks
}

func (l *Link) deliver(ctx context.Context, chunks <-chan chunk, to net.Conn) {
	for {
		var c chunk
		select {
		case c = <-chunks:
		case <-ctx.Done():
			return
		}
		time.Sleep(time.Until(c.due))
		fault, changed := l.state()
		for ; fault.Stall; fault, changed = l.state() {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
		if fault.Drop || len(c.data) == 0 {
			return
		}
		if _, err := to.Write(c.data); err != nil {
			return
		}
	}
}
