package service

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store/protocol"
)

const (
	// startingWait holds a request that comes just before the store is open.
	startingWait = 3 * time.Second
	// longestAnswer covers the longest wait that a caller of the key API may ask for.
	longestAnswer = 6 * time.Minute
	// refusalLogInterval keeps a flood of connections from flooding the log too.
	refusalLogInterval = 10 * time.Second
)

// port is one listener. It answers from the moment it is bound, and gets its handler
// when there is one.
//
// The settings of an http.Server can't change while it serves. So each reload makes a new one
// for the connections to come, and the earlier ones serve theirs to the end.
type port struct {
	name, url string
	socket    *socket
	handler   atomic.Pointer[http.Handler]
	opened    chan struct{}
	failed    chan<- error

	// turn is the latest server's.
	turn net.Listener
	// servers has those that have a connection or may get one.
	mu      sync.Mutex
	servers map[*http.Server]struct{}

	log                         *slog.Logger
	connections, maxConnections atomic.Int64
	refusals                    rate.Sometimes
}

// Listen binds an address, and names the flag that would move it if that fails.
func Listen(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: free that address, or give another in --%s", err, flag)
	}
	return listener, nil
}

func (s *service) bind(name, flag, address string) (*port, error) {
	listener, err := Listen(flag, address)
	if err != nil {
		return nil, err
	}
	p := &port{
		name: name, url: "http://" + listener.Addr().String(), socket: newSocket(listener), opened: make(chan struct{}), failed: s.failed,
		servers: map[*http.Server]struct{}{}, log: s.log, refusals: rate.Sometimes{Interval: refusalLogInterval},
	}
	if p.tlsIn(s.Plan) != nil {
		p.url = "https://" + listener.Addr().String()
	}
	p.configure(s.Plan)
	s.ports = append(s.ports, p)
	return p, nil
}

func (p *port) tlsIn(plan *config.Plan) *tls.Config {
	if p.name == "admin" {
		return plan.AdminTLS
	}
	return plan.TLS
}

// configure starts the server that gets new connections from now on.
func (p *port) configure(plan *config.Plan) {
	settings := plan.Settings
	var open sync.WaitGroup
	server := &http.Server{
		Handler:           p,
		TLSConfig:         p.tlsIn(plan).Clone(),
		ReadHeaderTimeout: settings.HeaderTimeout,
		IdleTimeout:       settings.IdleTimeout,
		MaxHeaderBytes:    int(settings.MaxHeaderBytes),
		ConnState:         func(conn net.Conn, state http.ConnState) { open.Add(p.track(conn, state)) },
		// Mostly failed handshakes, which anyone can cause.
		ErrorLog: slog.NewLogLogger(p.log.With("listener", p.name).Handler(), slog.LevelInfo),
	}
	// The gateway streams, so it sets a deadline for each request by its kind.
	if p.name != "gateway" {
		server.ReadTimeout = settings.ClientTimeout
		server.WriteTimeout = longestAnswer + settings.Wait + settings.ClientTimeout
	}
	serve := server.Serve
	if server.TLSConfig != nil {
		serve = func(l net.Listener) error { return server.ServeTLS(l, "", "") }
	}
	p.maxConnections.Store(int64(settings.MaxConnections))
	if p.turn != nil {
		_ = p.turn.Close() // It can't fail.
	}
	turn := p.socket.turn()
	p.turn = turn
	p.mu.Lock()
	defer p.mu.Unlock()
	p.servers[server] = struct{}{}
	go func() {
		if err := serve(turn); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			select {
			case p.failed <- fmt.Errorf("the %s listener failed: %w", p.name, err):
			default:
			}
		}
		open.Wait()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.servers, server)
	}()
}

// stopListening returns the servers that are left to stop.
func (p *port) stopListening() []*http.Server {
	p.socket.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.servers))
}

// shutdown waits for open requests until ctx ends.
func (p *port) shutdown(ctx context.Context) error {
	var group errgroup.Group
	for _, server := range p.stopListening() {
		group.Go(func() error { return server.Shutdown(ctx) })
	}
	return group.Wait()
}

func (p *port) close() {
	for _, server := range p.stopListening() {
		_ = server.Close() // Its error would be its turn's, which has none.
	}
}

// open sends new requests to handler, on every connection.
func (p *port) open(handler http.Handler) {
	if p.handler.Swap(&handler) == nil {
		close(p.opened)
	}
}

func (p *port) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if p.awaitOpen() {
		(*p.handler.Load()).ServeHTTP(w, r)
		return
	}
	w.Header().Set("Connection", "close")
	protocol.NewProblem(protocol.StoreUnavailable, "idem is starting, and this request started nothing. Retry with the same key.").Write(w)
}

func (p *port) awaitOpen() bool {
	select {
	case <-p.opened:
		return true // without the cost of a timer
	default:
	}
	select {
	case <-p.opened:
		return true
	case <-time.After(startingWait):
		return false
	}
}

// track closes a connection past the bound before anything is read from it, so its
// caller fails at once and has started nothing. It returns by how many the open connections changed.
func (p *port) track(conn net.Conn, state http.ConnState) int {
	switch state {
	case http.StateNew:
		if p.connections.Add(1) > p.maxConnections.Load() {
			p.refusals.Do(func() { p.log.Warn("refusing connections past --max-connections", "listener", p.name) })
			_ = conn.Close() // net/http sees it closed, and reports StateClosed
		}
		return 1
	case http.StateClosed, http.StateHijacked:
		p.connections.Add(-1)
		return -1
	}
	return 0
}
