package service

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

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
type port struct {
	name, url string
	server    *http.Server
	handler   http.Handler
	opened    chan struct{}

	log            *slog.Logger
	connections    atomic.Int64
	maxConnections int64
	refusals       rate.Sometimes
}

// Listen binds an address, and names the flag that would move it if that fails.
func Listen(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: free that address, or give another in --%s", err, flag)
	}
	return listener, nil
}

func (s *service) bind(name, flag, address string, tlsConfig *tls.Config) (*port, error) {
	listener, err := Listen(flag, address)
	if err != nil {
		return nil, err
	}
	p := &port{
		name: name, url: "http://" + listener.Addr().String(), opened: make(chan struct{}),
		log: s.log, maxConnections: int64(s.Settings.MaxConnections), refusals: rate.Sometimes{Interval: refusalLogInterval},
	}
	p.server = &http.Server{
		Handler:           p,
		TLSConfig:         tlsConfig.Clone(),
		ReadHeaderTimeout: s.Settings.HeaderTimeout,
		IdleTimeout:       s.Settings.IdleTimeout,
		MaxHeaderBytes:    int(s.Settings.MaxHeaderBytes),
		ConnState:         p.track,
		// Mostly failed handshakes, which anyone can cause.
		ErrorLog: slog.NewLogLogger(s.log.With("listener", name).Handler(), slog.LevelInfo),
	}
	// The gateway streams, so it sets a deadline for each request by its kind.
	if name != "gateway" {
		p.server.ReadTimeout = s.Settings.ClientTimeout
		p.server.WriteTimeout = longestAnswer + s.Settings.Wait + s.Settings.ClientTimeout
	}
	serve := p.server.Serve
	if tlsConfig != nil {
		p.url = "https://" + listener.Addr().String()
		serve = func(l net.Listener) error { return p.server.ServeTLS(l, "", "") }
	}
	s.ports = append(s.ports, p)
	go func() {
		if err := serve(listener); !errors.Is(err, http.ErrServerClosed) {
			select {
			case s.failed <- fmt.Errorf("the %s listener failed: %w", name, err):
			default:
			}
		}
	}()
	return p, nil
}

func (p *port) open(handler http.Handler) {
	p.handler = handler
	close(p.opened)
}

func (p *port) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if p.awaitOpen() {
		p.handler.ServeHTTP(w, r)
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
// caller fails at once and has started nothing.
func (p *port) track(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		if p.connections.Add(1) > p.maxConnections {
			p.refusals.Do(func() { p.log.Warn("refusing connections past --max-connections", "listener", p.name) })
			_ = conn.Close() // net/http sees it closed, and reports StateClosed
		}
	case http.StateClosed, http.StateHijacked:
		p.connections.Add(-1)
	}
}
