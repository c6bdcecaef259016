package bench

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

// Each baseline claims a key with its fingerprint and then stores the response,
// both durably. None has an archive, recovery or waiting duplicates.

var errTaken = errors.New("a fresh key was taken")

func scopeOf(req store.Request) string { return req.Tenant + ":" + req.Endpoint + ":" + req.Key }

func postgresBaseline(b *testing.B) operation {
	url := pgtest.Start(b, pgtest.Fsync()).NewDatabase(b)
	pgtest.Exec(b, url, `CREATE TABLE keys (scope text PRIMARY KEY, fingerprint bytea NOT NULL,
		locked_until timestamptz, status int, response bytea, created_at timestamptz NOT NULL DEFAULT now())`)
	config, err := pgxpool.ParseConfig(url)
	require.NoError(b, err)
	config.MaxConns = 64 // pgx prepares each statement once a connection
	pool, err := pgxpool.NewWithConfig(b.Context(), config)
	require.NoError(b, err)
	b.Cleanup(pool.Close)
	return func(ctx context.Context, n int64) error {
		req := requestOf(n)
		claimed, err := pool.Exec(ctx, `INSERT INTO keys (scope, fingerprint, locked_until)
			VALUES ($1, $2, now() + interval '60 s') ON CONFLICT DO NOTHING`, scopeOf(req), req.Fingerprint[:])
		if err != nil || claimed.RowsAffected() == 0 {
			return errors.Join(err, errTaken)
		}
		_, err = pool.Exec(ctx, "UPDATE keys SET status = 201, response = $2, locked_until = NULL WHERE scope = $1", scopeOf(req), response)
		return err
	}
}

func redisBaseline(b *testing.B) operation {
	address := testenv.FreeAddress(b)
	host, port, _ := net.SplitHostPort(address)
	server := exec.CommandContext(b.Context(), testenv.Need(b, "redis-server", "redis-server"),
		"--bind", host, "--port", port, "--dir", b.TempDir(), "--save", "", "--appendonly", "yes", "--appendfsync", "always")
	require.NoError(b, server.Start())
	b.Cleanup(func() { _ = server.Wait() }) // killed by the context
	testenv.Await(b, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})

	client := redis.NewClient(&redis.Options{Addr: address, PoolSize: callers})
	b.Cleanup(func() { _ = client.Close() })
	return func(ctx context.Context, n int64) error {
		req := requestOf(n)
		claimed, err := client.SetNX(ctx, scopeOf(req), req.Fingerprint[:], time.Minute).Result()
		if err != nil || !claimed {
			return errors.Join(err, errTaken)
		}
		return client.Set(ctx, scopeOf(req), slices.Concat(req.Fingerprint[:], response), store.DefaultRetention).Err()
	}
}

// leasePerKeyBaseline has the same embedded etcd, client and lock TTL as idem. A
// claim's lease that is not revoked is left to expire. That is quicker for a while,
// but etcd expires at most 1,000 a second, so they pile up.
func leasePerKeyBaseline(revoke bool) func(*testing.B) operation {
	return func(b *testing.B) operation {
		client := startEtcd(b, 1, 0)[0].Client()
		return func(ctx context.Context, n int64) error {
			req := requestOf(n)
			lock, revision, err := putOnNewLease(ctx, client, scopeOf(req), string(req.Fingerprint[:]), store.DefaultLeaseTTL, 0)
			if err == nil {
				_, _, err = putOnNewLease(ctx, client, scopeOf(req), string(req.Fingerprint[:])+string(response), store.DefaultRetention, revision)
			}
			if err == nil && revoke {
				_, err = client.Revoke(ctx, lock)
			}
			return err
		}
	}
}

func putOnNewLease(ctx context.Context, client *clientv3.Client, key, value string, ttl time.Duration, revision int64) (clientv3.LeaseID, int64, error) {
	lease, err := client.Grant(ctx, int64(ttl.Seconds()))
	if err != nil {
		return 0, 0, err
	}
	resp, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).
		Then(clientv3.OpPut(key, value, clientv3.WithLease(lease.ID))).Else(clientv3.OpGet(key)).Commit()
	if err != nil || !resp.Succeeded {
		return 0, 0, errors.Join(err, errTaken)
	}
	return lease.ID, resp.Header.Revision, nil
}
