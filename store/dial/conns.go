package dial

import (
	"context"
	"net"
	"sync"
)

// conns knows the client's open connections. gRPC leaves streams on a connection
// whose endpoint was withdrawn, so only closing it moves a watch.
type conns struct {
	open sync.Map // of *conn
}

type conn struct {
	net.Conn
	address string
	owner   *conns
}

func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func (s *conns) dial(ctx context.Context, address string) (net.Conn, error) {
	tcp, err := dialTCP(ctx, address)
	if err != nil {
		return nil, err
	}
	c := &conn{tcp, address, s}
	s.open.Store(c, nil)
	return c, nil
}

func (c *conn) Close() error {
	c.owner.open.Delete(c)
	return c.Conn.Close()
}

// cut closes every connection to address.
func (s *conns) cut(address string) {
	for key := range s.open.Range {
		if c := key.(*conn); c.address == address {
			_ = c.Close()
		}
	}
}
