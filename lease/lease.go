// Package lease makes a process an owner in etcd: it holds one lease, keeps it
// alive, signals when it may be lost, replaces it, and wins elections with it.
//
// An owner's key exists exactly as long as its lease. Whatever names that lease
// is locked while the key lives. A lease alone excludes nobody, since its holder
// can be paused past the expiry: guard every write with a comparison as well.
package lease

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// callTimeout bounds one call, so that a silent member costs one try, not the lease.
const callTimeout = 1500 * time.Millisecond

func call(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(clientv3.WithRequireLeader(ctx), callTimeout)
}

// Key is the owner key of a lease.
func Key(prefix string, id clientv3.LeaseID) string {
	return fmt.Sprintf("%s%016x", prefix, int64(id))
}

// Lease is an etcd lease with an owner key on it.
type Lease struct {
	ID  clientv3.LeaseID
	Key string
	// TTL is what etcd granted, which may be more than was asked for.
	TTL time.Duration

	client   *clientv3.Client
	value    string
	revision atomic.Int64
	// rewriting is a lock that a waiter can give up on. Callers of Rewrite take it in turn,
	// so that the later ones find the key moved and write nothing.
	rewriting chan struct{}
	gone      chan struct{}
	markGone  func()
}

// Grant creates a lease and its owner key. Nothing keeps it alive.
func Grant(ctx context.Context, client *clientv3.Client, prefix, value string, ttl time.Duration) (*Lease, error) {
	ctx, cancel := call(ctx)
	defer cancel()
	granted, err := client.Grant(ctx, int64(math.Ceil(ttl.Seconds())))
	if err != nil {
		return nil, fmt.Errorf("grant a lease: %w", err)
	}
	l := &Lease{
		ID: granted.ID, Key: Key(prefix, granted.ID), TTL: time.Duration(granted.TTL) * time.Second,
		client: client, value: value, rewriting: make(chan struct{}, 1), gone: make(chan struct{}),
	}
	l.markGone = sync.OnceFunc(func() { close(l.gone) })
	put, err := client.Put(ctx, l.Key, value, clientv3.WithLease(l.ID))
	if err != nil {
		return nil, fmt.Errorf("write the owner key: %w", err)
	}
	l.revision.Store(put.Header.Revision)
	return l, nil
}

// Heartbeat starts a lease's TTL again. The error is rpctypes.ErrLeaseNotFound
// if it has expired.
func Heartbeat(ctx context.Context, client *clientv3.Client, id clientv3.LeaseID) error {
	ctx, cancel := call(ctx)
	defer cancel()
	_, err := client.KeepAliveOnce(ctx, id)
	return err
}

// Left is how long a lease lasts without another heartbeat, in whole seconds rounded down.
func Left(ctx context.Context, client *clientv3.Client, id clientv3.LeaseID) (time.Duration, error) {
	ctx, cancel := call(ctx)
	defer cancel()
	resp, err := client.TimeToLive(ctx, id)
	if err != nil {
		return 0, fmt.Errorf("read a lease's time to live: %w", err)
	}
	return time.Duration(max(0, resp.TTL)) * time.Second, nil
}

// Revoke ends a lease now. If it fails, the lease still ends with its TTL.
func Revoke(ctx context.Context, client *clientv3.Client, id clientv3.LeaseID) error {
	ctx, cancel := call(ctx)
	defer cancel()
	_, err := client.Revoke(ctx, id)
	return err
}

// Revision is the owner key's latest known mod revision. A transaction that compares the
// key with it fails once the lease has ended or Rewrite has been called.
func (l *Lease) Revision() int64 { return l.revision.Load() }

func (l *Lease) isGone() bool {
	select {
	case <-l.gone:
		return true
	default:
		return false
	}
}

// Observe reports the owner key's mod revision from a linearizable read. 0 means
// that the key is gone, and makes its Owner get a new lease.
func (l *Lease) Observe(revision int64) {
	if revision == 0 {
		l.markGone()
	}
	for known := l.Revision(); revision > known; known = l.Revision() {
		l.revision.CompareAndSwap(known, revision)
	}
}

// Drop makes the Owner give this lease up and get a new one.
func (l *Lease) Drop() { l.markGone() }

// Rewrite writes the owner key again, unless its revision is already past the given one.
// Once it returns nil, every transaction that compares the key with that revision fails,
// however long it was delayed. That is how an owner cancels a write whose reply it never
// got.
func (l *Lease) Rewrite(ctx context.Context, revision int64) error {
	select {
	case l.rewriting <- struct{}{}:
		defer func() { <-l.rewriting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.Revision() > revision {
		return nil
	}
	ctx, cancel := call(ctx)
	defer cancel()
	resp, err := l.client.Txn(ctx).
		If(clientv3.Compare(clientv3.ModRevision(l.Key), "=", revision)).
		Then(clientv3.OpPut(l.Key, l.value, clientv3.WithLease(l.ID))).
		Else(clientv3.OpGet(l.Key)).
		Commit()
	if err != nil {
		return fmt.Errorf("rewrite the owner key: %w", err)
	}
	if resp.Succeeded {
		l.Observe(resp.Header.Revision)
	} else if kvs := resp.Responses[0].GetResponseRange().Kvs; len(kvs) > 0 && kvs[0].ModRevision > revision {
		l.Observe(kvs[0].ModRevision)
	} else {
		l.markGone() // expired, or etcd went back in time
	}
	return nil
}
