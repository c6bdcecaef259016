package pgpool

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
)

const (
	// maxConnect bounds the making of one connection, over all of a URL's hosts.
	maxConnect = time.Minute
	// redialPause spaces tries at a further connection, from a server that has refused one.
	redialPause = time.Second
	// trustedFor is how long after its last use a connection is lent without a ping.
	trustedFor = time.Second
)

var errClosed = errors.New("the pool is closed")

// lender keeps connections, and lends them to database/sql for one query or transaction each.
//
// A far server takes longer to connect to than a look-up may wait. database/sql would give the
// connection up with the query, and so never have one. pgxpool finishes it, but makes the query
// wait for it even when another has come free. Here a query takes whichever is ready first.
type lender struct {
	connect  func(context.Context) (*stdlib.Conn, error)
	lifetime time.Duration
	idle     chan *loan
	// slots has an element for each connection that is open or being made.
	slots chan struct{}

	life  context.Context
	stop  context.CancelFunc
	dials sync.WaitGroup

	mu       sync.Mutex
	open     int
	failure  error // of the latest dial
	failedAt time.Time
	brokeAt  time.Time // when a connection was last lost
}

// loan is a connection whose Close gives it back.
type loan struct {
	*stdlib.Conn
	lender           *lender
	usedAt, retireAt time.Time
}

func newLender(connect func(context.Context) (*stdlib.Conn, error), size int, lifetime time.Duration) *lender {
	l := &lender{connect: connect, lifetime: lifetime, idle: make(chan *loan, size), slots: make(chan struct{}, size)}
	l.life, l.stop = context.WithCancel(context.Background())
	return l
}

func (*lender) Driver() driver.Driver { return stdlib.GetDefaultDriver() }

// Connect lends a connection.
func (l *lender) Connect(ctx context.Context) (driver.Conn, error) {
	for {
		c, err := l.take(ctx)
		if err != nil {
			return nil, err
		}
		l.keepSpare()
		if l.trusts(c) || c.Conn.Conn().Ping(ctx) == nil {
			return c, nil
		}
		if ctx.Err() != nil {
			return nil, errors.Join(ctx.Err(), c.Close())
		}
		_ = c.Conn.Close() // It is broken.
		_ = c.Close()
	}
}

func (l *lender) take(ctx context.Context) (*loan, error) {
	select {
	case c := <-l.idle:
		return c, nil
	default:
	}
	// One of these three is set at a time, so a query has at most one connection in the making.
	slots, dialed, pause := l.slots, (<-chan error)(nil), (<-chan time.Time)(nil)
	for {
		select {
		case c := <-l.idle:
			return c, nil
		case slots <- struct{}{}:
			slots, dialed = nil, l.dial()
		case err := <-dialed:
			open, _ := l.state()
			switch dialed = nil; {
			case err == nil && len(l.idle) == 0: // Another query took it.
				slots = l.slots
			case err != nil && open == 0:
				return nil, err
			default:
				pause = time.After(redialPause)
			}
		case <-pause:
			slots, pause = l.slots, nil
		case <-l.life.Done():
			return nil, errClosed
		case <-ctx.Done():
			if _, failure := l.state(); failure != nil {
				return nil, fmt.Errorf("waiting for a connection: %w; before that: %w", ctx.Err(), failure)
			}
			return nil, fmt.Errorf("waiting for a connection: %w", ctx.Err())
		}
	}
}

func (l *lender) state() (open int, failure error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open, l.failure
}

// trusts is false for every idle connection once one has been lost, since they share a server.
func (l *lender) trusts(c *loan) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(c.usedAt) < trustedFor && c.usedAt.After(l.brokeAt)
}

// keepSpare starts a connection if none is idle or in the making.
func (l *lender) keepSpare() {
	l.mu.Lock()
	needed := len(l.idle) == 0 && len(l.slots) == l.open && time.Since(l.failedAt) > redialPause
	l.mu.Unlock()
	if needed {
		select {
		case l.slots <- struct{}{}:
			l.dial()
		default:
		}
	}
}

// dial fills a slot that the caller has taken, in the background, and tells how that went.
func (l *lender) dial() <-chan error {
	result := make(chan error, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life.Err() != nil {
		<-l.slots
		result <- errClosed
		return result
	}
	l.dials.Go(func() {
		ctx, cancel := context.WithTimeout(l.life, maxConnect)
		defer cancel()
		conn, err := l.connect(ctx)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.failure = err; err != nil {
			l.failedAt = time.Now()
			<-l.slots
		} else {
			// Lifetimes differ, so that connections that were made together don't retire together.
			l.open++
			l.idle <- &loan{Conn: conn, lender: l, usedAt: time.Now(), retireAt: time.Now().Add(l.lifetime - rand.N(l.lifetime/2+1))}
		}
		result <- err
	})
	return result
}

// Close gives the connection back. The last one does not retire until it has a successor.
func (c *loan) Close() error {
	l, pg := c.lender, c.Conn.Conn().PgConn()
	l.mu.Lock()
	c.usedAt = time.Now()
	if pg.IsClosed() {
		l.brokeAt = c.usedAt
	}
	retires := c.usedAt.After(c.retireAt) && l.open > 1
	if !pg.IsClosed() && !pg.IsBusy() && pg.TxStatus() == 'I' && !retires && l.life.Err() == nil {
		l.idle <- c
		l.mu.Unlock()
		return nil
	}
	l.open--
	<-l.slots
	l.mu.Unlock()
	return c.Conn.Close()
}

// Close closes the idle connections. Those on loan close when they come back.
func (l *lender) Close() error {
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.dials.Wait()
	for {
		select {
		case c := <-l.idle:
			_ = c.Close() // Saying goodbye to a server that is gone is no failure.
		default:
			return nil
		}
	}
}
