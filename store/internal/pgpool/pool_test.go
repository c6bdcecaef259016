package pgpool

import (
	"context"
	"database/sql"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

// gated returns a pool each of whose dials waits for a token, and the number of dials begun.
func gated(t *testing.T, lifetime time.Duration) (*Pool, chan<- struct{}, *atomic.Int64) {
	p, err := open(pgtest.Database(t)+"&connect_timeout=600", MaxConns, nil, lifetime)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	tokens, dials := make(chan struct{}, MaxConns), new(atomic.Int64)
	p.config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		select {
		case <-tokens:
			return new(net.Dialer).DialContext(ctx, network, address)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return p, tokens, dials
}

func backend(t *testing.T, p *Pool) (pid int) {
	require.NoError(t, p.QueryRowContext(t.Context(), "SELECT pg_backend_pid()").Scan(&pid))
	return pid
}

func TestConnectingOutlivesTheQueryThatBeganIt(t *testing.T) {
	t.Parallel()
	p, tokens, dials := gated(t, time.Hour)
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() { failed <- p.PingContext(ctx) }()
	testenv.Await(t, func() bool { return dials.Load() == 1 })
	cancel()
	require.ErrorIs(t, <-failed, context.Canceled)

	tokens <- struct{}{}
	database := p.config.ConnString()
	pgtest.Await(t, database, "SELECT count(*) = 2 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'")
	assert.Positive(t, backend(t, p))
}

func TestQueriesShareAConnectionWhileNoOtherCanBeMade(t *testing.T) {
	t.Parallel()
	p, tokens, dials := gated(t, 0)
	tokens <- struct{}{}
	first := backend(t, p)
	testenv.Await(t, func() bool { return dials.Load() >= 2 }, "a spare")

	var queries errgroup.Group
	for range 4 * MaxConns {
		queries.Go(func() error { return p.PingContext(t.Context()) })
	}
	require.NoError(t, queries.Wait())
	assert.LessOrEqual(t, dials.Load(), int64(MaxConns))
	assert.Equal(t, first, backend(t, p), "it is past its lifetime, and has no successor")

	close(tokens)
	testenv.Await(t, func() bool { return backend(t, p) != first }, "it to retire")
}

func TestEveryLostConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	p, tokens, _ := gated(t, time.Hour)
	close(tokens)
	for range 2 * MaxConns {
		_, err := p.ExecContext(t.Context(), "SELECT pg_terminate_backend(pg_backend_pid())")
		require.Error(t, err)
	}
	assert.Positive(t, backend(t, p))
}

func TestACancelledWaitForTheStandbyIsNoSuccess(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, pgtest.Setting("synchronous_standby_names", "absent"), pgtest.Setting("client_min_messages", "error"),
		pgtest.Setting("synchronous_commit", "off"))
	p, err := Open(server.URL, 1, nil)
	require.NoError(t, err)
	defer p.Close()
	written := make(chan error, 1)
	go func() {
		written <- p.Write(t.Context(), func(tx *sql.Tx) error {
			_, err := tx.Exec("CREATE TABLE t ()")
			return err
		})
	}()
	pgtest.Await(t, server.URL, "SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
	assert.ErrorIs(t, <-written, ErrUnconfirmed)
}

// Debian has one version of PostgreSQL, so this server is only the greeting of an older one.
func TestAnOldServerIsRefusedByName(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		server := pgproto3.NewBackend(conn, conn)
		_, _ = server.ReceiveStartupMessage()
		server.Send(&pgproto3.AuthenticationOk{})
		server.Send(&pgproto3.ParameterStatus{Name: "server_version", Value: "12.22 (Debian 12.22-1)"})
		server.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		_ = server.Flush()
		_, _ = server.Receive()
	}()
	p, err := Open("postgres://idem@"+listener.Addr().String()+"/idem?sslmode=disable&connect_timeout=600", 1, nil)
	require.NoError(t, err)
	defer p.Close()
	assert.ErrorContains(t, p.PingContext(t.Context()), "PostgreSQL 12, and idem needs 13 or later")
}
