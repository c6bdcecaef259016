package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/lease"
)

// remoteClaim is the part of a claim whose work runs in another process.
type remoteClaim struct {
	ttl       time.Duration
	lease     *lease.Lease
	grantedAt time.Time
}

// grant returns the claim's own lease. It is granted late, so that a replay from
// the archive costs none.
func (c *remoteClaim) grant(ctx context.Context, r *Runner) (id int64, err error) {
	if c.lease == nil {
		c.grantedAt = time.Now()
		info := r.info
		info.Remote, info.StartedAt = true, r.store.now()
		if c.lease, err = lease.Grant(ctx, r.store.client, r.store.keys.owners, info.encode(), c.ttl); err != nil {
			return 0, err
		}
	}
	return int64(c.lease.ID), nil
}

// remoteInterval is how often a process looks for remote claims that ended elsewhere.
const remoteInterval = 250 * time.Millisecond

// remotes holds a slot for each remote claim that this process granted, for as
// long as the claim's lease lives.
type remotes struct {
	slots   *slots
	mu      sync.Mutex
	tenants map[int64]string // by lease
}

func (rs *remotes) add(id int64, tenant string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.tenants[id] = tenant
}

func (rs *remotes) forget(id int64) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if tenant, ok := rs.tenants[id]; ok {
		delete(rs.tenants, id)
		rs.slots.give(tenant)
	}
}

func (r *Runner) forgetEndedRemotes(ctx context.Context) {
	r.remotes.mu.Lock()
	held := slices.Collect(maps.Keys(r.remotes.tenants))
	r.remotes.mu.Unlock()
	if len(held) == 0 {
		return
	}
	alive, err := r.store.liveOwners(ctx)
	if err != nil {
		return
	}
	for _, id := range held {
		if !alive(id) {
			r.remotes.forget(id)
		}
	}
}

func tokenOf(secret string) token {
	sum := sha256.Sum256([]byte(secret))
	return token(sum[:len(token{})])
}

// Claim claims a key for work that runs elsewhere. If the result's State is
// Processing and the error is nil, the caller runs the work, calls Heartbeat
// within every ttl, and then Finish. Any other answer is as from Do.
//
// The caller invents a random token for each attempt. With it, all three calls
// are safe to repeat, on any runner. The work must end within MaxExecution of the
// moment that the caller first sent the claim.
// A ttl of 0 means RunnerConfig.LeaseTTL.
func (r *Runner) Claim(ctx context.Context, req Request, token string, ttl time.Duration) (res Result, err error) {
	defer func() { r.metrics.count(res, err) }()
	ctx, span := r.trace(ctx, "idem.do")
	defer span.End()
	c, err := r.newClaim(req)
	if err == nil && (token == "" || ttl < 0) {
		err = fmt.Errorf("%w: a claim needs a token, and a TTL that is not negative", ErrInvalid)
	}
	if err != nil {
		return Result{ID: c.record.ID}, err
	}
	c.record.token, c.remote = tokenOf(token), &remoteClaim{ttl: cmp.Or(ttl, r.cfg.LeaseTTL)}
	c.slots = r.remotes.slots
	record, err := r.claimOrWait(ctx, c, req.Wait)
	if err != nil || !c.won {
		return r.answer(c, record, err)
	}
	repeat := c.remote.lease == nil // released, as the record has an earlier call's
	if !repeat {
		r.remotes.add(record.Owner, req.Tenant)
	} else if c.hasSlot {
		c.slots.give(req.Tenant)
	}
	if record.Fingerprint != req.Fingerprint || record.State != Processing {
		return r.answer(c, record, nil)
	}
	// The caller must not start on a claim that may have lapsed, as one can have if
	// this is a repeat, or if this process was paused.
	if repeat || time.Since(c.remote.grantedAt) > c.remote.ttl/3 {
		err = r.heartbeat(ctx, record)
	}
	if errors.Is(err, ErrClaimLost) || time.Now().After(c.deadline) || repeat && r.store.now().After(record.Deadline()) {
		return Result{ID: record.ID, Fence: record.Fence, State: InDoubt}, ErrInDoubt
	} else if err != nil {
		return Result{ID: record.ID}, err
	}
	return Result{ID: record.ID, Fence: record.Fence, State: Processing}, nil
}

// release revokes the claim's lease unless a record has it, or may have.
func (c *remoteClaim) release(r *Runner, record *Record, unsure bool) {
	if c.lease != nil && !unsure && (record == nil || record.Owner != int64(c.lease.ID)) {
		go r.revoke(int64(c.lease.ID)) // a refusal must not wait for an etcd that is down
		c.lease = nil
	}
}

func (r *Runner) revoke(id int64) {
	r.remotes.forget(id)
	_ = lease.Revoke(r.life, r.store.client, clientv3.LeaseID(id)) // else its TTL ends it
}

// Heartbeat starts a claim's TTL again. After ErrClaimLost the caller should stop
// if it safely can, and still report what it did with Finish.
func (r *Runner) Heartbeat(ctx context.Context, id ID, token string) error {
	record, err := r.store.read(ctx, id)
	if err != nil {
		return unavailable(err)
	}
	if record == nil || record.State != Processing || !record.token.equal(tokenOf(token)) {
		return ErrClaimLost
	}
	return r.heartbeat(ctx, record)
}

func (r *Runner) heartbeat(ctx context.Context, record *Record) error {
	err := lease.Heartbeat(ctx, r.store.client, clientv3.LeaseID(record.Owner))
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return ErrClaimLost
	}
	return unavailable(err)
}

// Finish stores the verdict of a claim's work, also after the claim has lapsed.
// It returns ErrClaimLost if another attempt has the key. If the record was
// finished already, the result has the stored response, with Replayed set.
func (r *Runner) Finish(ctx context.Context, id ID, token string, v Verdict) (Result, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimTimeout)
	defer cancel()
	ctx, span := r.tracer.Start(ctx, "idem.finish", withID(id))
	defer span.End()
	res := Result{ID: id}
	attempt, err := r.attemptOf(ctx, id, tokenOf(token))
	switch {
	case err != nil:
		return res, unavailable(err)
	case attempt == nil:
		return res, ErrClaimLost
	case attempt.State > InDoubt && v.Outcome != Executed:
		r.endClaim(ctx, attempt)
		return r.finishedBefore(attempt), nil
	}
	d := r.decide(attempt, v)
	d.remote = true
	now, err := r.report(ctx, attempt, d)
	if errors.Is(err, errRivalRunning) {
		// The caller is told to stop, so this process sees its success through.
		if err := r.attempts.take(attempt.Tenant); err != nil {
			return res, unavailable(err)
		}
		go func() {
			defer r.attempts.give(attempt.Tenant)
			r.persistReport(attempt, d)
		}()
	}
	if err != nil && !errors.Is(err, errRivalRunning) {
		return res, unavailable(err)
	}
	r.endClaim(ctx, attempt)
	if err != nil || now != nil && now.token != attempt.token {
		return res, ErrClaimLost
	}
	if attempt.State == Processing {
		r.metrics.lockHold.Observe(r.store.now().Sub(attempt.StartedAt).Seconds())
	}
	if now != nil && now.State > InDoubt && (now.Response != nil || now.ResponseErr != nil) {
		return r.finishedBefore(now), nil
	}
	res.Fence, res.Verdict = attempt.Fence, v
	if now != nil {
		res.State = now.State
	}
	return res, nil
}

// endClaim revokes the lease of a remote attempt that has had its last word, which gives
// its slot back. If a verdict finished the record first, only the log names that lease.
func (r *Runner) endClaim(ctx context.Context, attempt *Record) {
	owner := attempt.Owner
	if owner == 0 && !attempt.DoubtedAt.IsZero() {
		entries, _ := r.store.Log(ctx, attempt.ID) // else its TTL ends it
		for _, e := range entries {
			if e.Attempt.token == attempt.token {
				owner = cmp.Or(owner, e.Attempt.Owner)
			}
		}
	}
	if owner != 0 {
		r.revoke(owner)
	}
}

func (r *Runner) finishedBefore(record *Record) Result {
	res := Result{ID: record.ID, Fence: record.Fence, State: record.State, Replayed: true}
	res.Outcome, res.Response.Status = Executed, record.Status
	if record.Response != nil {
		res.Response = *record.Response
	}
	return res
}

// attemptOf finds a token's attempt: in the record, or in the log if a verdict has
// freed its key.
func (r *Runner) attemptOf(ctx context.Context, id ID, t token) (*Record, error) {
	record, err := r.store.Get(ctx, id)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	if err == nil && record.token.equal(t) {
		if record.Finished() {
			record.revision = gone
		}
		return &record, nil
	}
	entries, err := r.store.Log(ctx, id)
	for _, e := range entries {
		if e.Attempt.token.equal(t) {
			e.Attempt.revision = gone
			return &e.Attempt, nil
		}
	}
	return nil, err
}

// gone is the revision of an attempt that is no longer open: no comparison holds for it.
const gone = -1
