package attempt

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Leases grants each remote claim a lease of its own.
type Leases interface {
	Grant(ctx context.Context, ttl time.Duration, now time.Time) (id int64, err error)
	// Heartbeat returns record.ErrClaimLost if the lease has ended.
	Heartbeat(ctx context.Context, id int64) error
	Revoke(ctx context.Context, id int64)
	Alive(ctx context.Context) (func(id int64) bool, error)
}

// History reads a key from both tiers.
type History interface {
	// Get returns record.ErrNotFound if the key is free.
	Get(ctx context.Context, id record.ID) (*state.Record, error)
	Log(ctx context.Context, idPrefix []byte) ([]*state.Entry, error)
	// Flows returns the flows of a name that are running or suspended.
	Flows(ctx context.Context, name string) ([]*state.Record, error)
}

// Remote serves claims whose work runs in another program. The caller's token identifies
// an attempt, so any process can serve any of its calls.
type Remote struct {
	*Ports
	desk     *Desk
	reporter *Reporter
	leases   Leases
	history  History
	grants   grants
}

// NewRemote returns the desk's remote side.
func NewRemote(d *Desk, leases Leases, history History) *Remote {
	return &Remote{Ports: d.Ports, desk: d, reporter: d.reporter, leases: leases, history: history}
}

func tokenOf(secret string) state.Token {
	sum := sha256.Sum256([]byte(secret))
	return state.Token(sum[:len(state.Token{})])
}

// Claim is store.Runner.Claim.
func (r *Remote) Claim(ctx context.Context, req record.Request, token string, ttl time.Duration) (record.Result, error) {
	q := &request{Request: req, remote: &remoteRequest{token: tokenOf(token), leases: r.leases, ttl: cmp.Or(ttl, r.desk.cfg.LeaseTTL)}}
	var err error
	if q.draft, err = state.Draft(req, r.desk.cfg.Reconcilers()); err == nil && (token == "" || ttl < 0) {
		err = fmt.Errorf("%w: a claim needs a token, and a TTL that is not negative", record.ErrInvalid)
	}
	if err != nil {
		return record.Result{ID: q.draft.ID}, err
	}
	return r.claim(ctx, q)
}

func (r *Remote) claim(ctx context.Context, q *request) (record.Result, error) {
	attempt, held, err := r.desk.claimOrWait(ctx, q)
	if held == nil {
		return r.desk.answer(q, attempt, err)
	}
	// A record with another lease was written by an earlier call with this token.
	repeat, grantedAt, deadline := attempt.Owner != held.lease.id, held.lease.grantedAt, held.deadline
	if repeat {
		held.release(r.Life)
	} else {
		r.grants.add(attempt.Owner, held)
		if attempt.Course.Runs > 1 {
			r.Observer.Resumed()
		}
	}
	if attempt.Fingerprint != q.Fingerprint || attempt.State != record.Processing {
		return r.desk.answer(q, attempt, nil)
	}
	// The caller must not start on a claim that may have lapsed, as one can have if
	// this is a repeat, or if this process was paused.
	if repeat || time.Since(grantedAt) > q.remote.ttl/3 {
		err = r.leases.Heartbeat(ctx, attempt.Owner)
	}
	if errors.Is(err, record.ErrClaimLost) || time.Now().After(deadline) || repeat && r.Now().After(attempt.Deadline()) {
		return record.Result{ID: attempt.ID, Fence: attempt.Fence, State: record.InDoubt}, record.ErrInDoubt
	} else if err != nil {
		return record.Result{ID: attempt.ID}, err
	}
	return record.Result{ID: attempt.ID, Fence: attempt.Fence, State: record.Processing, Resumed: attempt.Course.Runs > 1}, nil
}

// Heartbeat is store.Runner.Heartbeat.
func (r *Remote) Heartbeat(ctx context.Context, id record.ID, token string) error {
	attempt, err := r.Records.Read(ctx, id)
	if err != nil {
		return state.Unavailable(err)
	}
	if !attempt.HeldBy(tokenOf(token)) {
		return record.ErrClaimLost
	}
	return r.leases.Heartbeat(ctx, attempt.Owner)
}

// Finish is store.Runner.Finish.
func (r *Remote) Finish(ctx context.Context, id record.ID, token string, v record.Verdict) (record.Result, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimTimeout)
	defer cancel()
	res := record.Result{ID: id}
	attempt, err := r.attemptOf(ctx, id, tokenOf(token))
	if err != nil {
		return res, err
	}
	d := r.reporter.Decide(attempt, v)
	d.Remote = true
	reported, err := r.reporter.Report(ctx, attempt, d)
	if errors.Is(err, ErrRivalRunning) {
		err = r.seeThrough(attempt, d)
	}
	if err != nil {
		return res, state.Unavailable(err)
	}
	r.end(ctx, attempt)
	now := reported.Record
	if now != nil && now.Token != attempt.Token {
		return res, record.ErrClaimLost
	}
	if attempt.Flow != "" && v.Outcome == record.Executed && (now == nil || !now.Finished()) {
		return state.FlowAnswer(attempt, now, false, v)
	}
	if attempt.State == record.Processing {
		r.Observer.LockHeld(r.Now().Sub(attempt.StartedAt))
	}
	res.Fence, res.Verdict = attempt.Fence, v
	if now != nil {
		res.State = now.State
	}
	if res.State.Ran() && !reported.Wrote {
		res.Replayed, res.Verdict = true, record.Verdict{Outcome: record.Executed, Response: *cmp.Or(now.Response, &record.Response{Status: now.Status})}
	}
	return res, nil
}

// seeThrough goes on reporting a success whose caller is told to stop.
func (r *Remote) seeThrough(attempt *state.Record, d state.Decision) error {
	held := &holding{slots: r.desk.cfg.Attempts, tenant: attempt.Tenant}
	if err := held.takeSlot(); err != nil {
		return err
	}
	go func() {
		defer held.release(r.Life)
		r.reporter.Insist(attempt, d)
	}()
	return nil
}

// attemptOf finds a token's attempt: in the record, or in the log if a verdict has
// freed its key.
func (r *Remote) attemptOf(ctx context.Context, id record.ID, token state.Token) (*state.Record, error) {
	attempt, err := r.history.Get(ctx, id)
	if err == nil && attempt.Token.Equal(token) {
		return attempt, nil
	}
	if err == nil || errors.Is(err, record.ErrNotFound) {
		attempt, err = r.logged(ctx, id, func(past *state.Record) bool { return past.Token.Equal(token) })
	}
	if err == nil && attempt == nil {
		return nil, record.ErrClaimLost
	}
	return attempt, state.Unavailable(err)
}

// logged returns the first record in a key's log that matches, or nil.
func (r *Remote) logged(ctx context.Context, id record.ID, matches func(*state.Record) bool) (*state.Record, error) {
	entries, err := r.history.Log(ctx, id[:])
	for _, e := range entries {
		if matches(&e.Attempt) {
			e.Attempt.Version = state.Gone
			return &e.Attempt, nil
		}
	}
	return nil, err
}

// end revokes the lease of an attempt that has had its last word, which gives its slot
// back in whichever process granted it. If that fails, the TTL does it.
func (r *Remote) end(ctx context.Context, attempt *state.Record) {
	if attempt.Owner == 0 && !attempt.DoubtedAt.IsZero() {
		// A verdict finished the record first, so only the log still names the lease.
		attempt, _ = r.logged(ctx, attempt.ID, func(past *state.Record) bool { return past.Token == attempt.Token && past.Owner != 0 })
	}
	if attempt != nil && attempt.Owner != 0 {
		r.grants.forget(r.Life, attempt.Owner)
		r.leases.Revoke(r.Life, attempt.Owner)
	}
}

// SweepInterval is how often to call Sweep.
const SweepInterval = 250 * time.Millisecond

// Sweep gives back the slots of claims that lapsed, or were finished in another process.
func (r *Remote) Sweep(ctx context.Context) {
	granted := r.grants.leases()
	if len(granted) == 0 {
		return
	}
	alive, err := r.leases.Alive(ctx)
	if err != nil {
		return
	}
	for _, id := range granted {
		if !alive(id) {
			r.grants.forget(r.Life, id)
		}
	}
}

// Drain refuses new claims. Open ones outlive this process, so there is nothing to wait for.
func (r *Remote) Drain() { r.desk.cfg.Claims.drain() }
