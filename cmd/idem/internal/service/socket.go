package service

import (
	"net"
	"sync"
)

// socket is a listener that several servers take turns at. It stays open between turns, so no
// caller is refused.
type socket struct {
	listener net.Listener
	arrivals chan arrival
	closed   chan struct{}
	close    func()
}

// arrival is what one call of Accept gave.
type arrival struct {
	conn net.Conn
	err  error
}

func newSocket(listener net.Listener) *socket {
	s := &socket{listener: listener, arrivals: make(chan arrival), closed: make(chan struct{})}
	s.close = sync.OnceFunc(func() {
		close(s.closed)
		_ = listener.Close() // It has nothing to flush.
	})
	go s.accept()
	return s
}

// accept passes errors on too, since a server knows which of them to wait out.
func (s *socket) accept() {
	for {
		conn, err := s.listener.Accept()
		select {
		case s.arrivals <- arrival{conn, err}:
		case <-s.closed:
			if err == nil {
				_ = conn.Close() // Nothing was read from it.
			}
			return
		}
	}
}

// turn returns a listener that gets the socket's connections until it is closed.
func (s *socket) turn() net.Listener {
	t := &turn{socket: s, over: make(chan struct{})}
	t.end = sync.OnceFunc(func() { close(t.over) })
	return t
}

type turn struct {
	socket *socket
	over   chan struct{}
	end    func()
}

func (t *turn) Accept() (net.Conn, error) {
	select {
	case <-t.over:
		return nil, net.ErrClosed // Below, a waiting connection would win half the time.
	default:
	}
	select {
	case a := <-t.socket.arrivals:
		return a.conn, a.err
	case <-t.over:
		return nil, net.ErrClosed
	}
}

func (t *turn) Addr() net.Addr { return t.socket.listener.Addr() }

func (t *turn) Close() error {
	t.end()
	return nil
}
