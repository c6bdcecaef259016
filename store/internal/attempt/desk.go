package attempt

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Config has a process's bounds and times.
type Config struct {
	// Reconcilers returns those that a request may name.
	Reconcilers func() record.Reconcilers
	// Attempts bounds local attempts, Claims remote ones, and Waiters waiting duplicates.
	Attempts, Claims, Waiters *Slots
	// The rest are those of store.RunnerConfig.
	ListenTime, LeaseTTL time.Duration
	// Retention returns the age, by Ports.Now, up to which a response replays.
	Retention  func() time.Duration
	CacheBytes int
}

// Desk is where every request arrives. It gets each one either its key, or the record
// that answers it.
type Desk struct {
	*Ports
	cfg      Config
	claimer  *Claimer
	reporter *Reporter
	cache    cache
	flights  flights
	waits    waits
}

// NewDesk returns a process's desk.
func NewDesk(p *Ports, cfg Config) *Desk {
	claimer := NewClaimer(p)
	return &Desk{
		Ports: p, cfg: cfg, claimer: claimer, reporter: NewReporter(claimer),
		cache: cache{limit: cfg.CacheBytes}, waits: waits{Ports: p, slots: cfg.Waiters},
	}
}

// request is a checked record.Request.
type request struct {
	record.Request
	draft state.Record
	// erased is state.Settings.ErasedThrough when the request came.
	erased state.Position
	// resumes tells that it only takes over a flow, and starts none.
	resumes bool
	// remote is set if the work runs elsewhere.
	remote *remoteRequest
}

type remoteRequest struct {
	token  state.Token
	leases Leases
	ttl    time.Duration
}

// resumption returns the request that takes over a flow, with no caller.
func resumption(flow *state.Record) (*request, error) {
	q := &request{resumes: true, Request: record.Request{
		Tenant: flow.Tenant, Endpoint: flow.Endpoint, Key: flow.Key, Fingerprint: flow.Fingerprint,
		Flow: flow.Flow, MaxExecution: flow.MaxExecution, Discard: flow.Discard,
	}}
	var err error
	q.draft, err = state.Draft(q.Request, nil)
	return q, err
}

// claimOrWait returns the record that q won, with its holding, which the caller then has
// to release. Otherwise it returns the record in the way, an error, or both.
func (d *Desk) claimOrWait(ctx context.Context, q *request) (*state.Record, *holding, error) {
	met, held, err := d.reach(ctx, q)
	if met != nil && held == nil && !q.draft.KnowsMaker(met) {
		if err := d.checkScopings(ctx, &q.draft, met); err != nil {
			return nil, nil, err
		}
	}
	return met, held, err
}

// checkScopings tells a scoping that has been dropped from one that is so new that draft was
// not evaluated under it. Its record can reach the archive before this process hears of it.
func (d *Desk) checkScopings(ctx context.Context, draft, met *state.Record) error {
	settings := d.Settings.Current()
	if settings.Predate(met) && settings.Scoping(met.Scoping) == nil {
		marks, err := d.Settings.Refresh(ctx)
		if err != nil {
			return state.Unavailable(err)
		}
		settings = marks.Settings
	}
	return draft.CheckScopings(settings)
}

// reach is claimOrWait, whichever scoping made the record in the way.
func (d *Desk) reach(ctx context.Context, q *request) (*state.Record, *holding, error) {
	q.erased = d.Settings.Current().ErasedThrough
	if cached := d.cache.get(q.draft.ID, q.erased); cached != nil && !d.expired(cached) {
		return cached, nil, nil
	}
	giveUp := time.Now().Add(q.Wait)
	for {
		if err := ctx.Err(); err != nil {
			return nil, nil, state.Unavailable(err)
		}
		met, held, err := d.claimShared(ctx, q)
		if err != nil || held != nil || !state.WorthWaiting(&q.draft, met) {
			return met, held, err
		}
		next, err := d.waits.await(ctx, &q.draft, met, giveUp)
		if err != nil {
			return met, nil, err
		}
		if next != nil && next.Finished() && q.draft.Meets(next) {
			return next, nil, nil
		}
	}
}

// claimShared is claim, with at most one local request per id at the store.
func (d *Desk) claimShared(ctx context.Context, q *request) (*state.Record, *holding, error) {
	id, giveUp := q.draft.ID, time.Now().Add(claimTimeout)
	// A flight that began before this request did may have seen an older state, so only a
	// finished record is taken from the first one.
	for current := false; q.remote == nil; current = true {
		f, leads := d.flights.join(id)
		if leads {
			met, held, err := d.claim(ctx, q, giveUp)
			d.flights.land(id, f, met)
			return met, held, err
		}
		// Another request's refusal or dead letter need not be this one's: it may have
		// had less time left, no right to start or to rerun, or a twin of its own.
		met := f.await(giveUp)
		if met == nil || !q.draft.Meets(met) || met.State == record.InDoubt && q.RerunWindow > 0 || met.Resumable() {
			break
		}
		if met.Finished() || current {
			return met, nil, nil
		}
	}
	return d.claim(ctx, q, giveUp)
}

// claim makes one try at the key, as a new attempt.
func (d *Desk) claim(ctx context.Context, q *request, giveUp time.Time) (*state.Record, *holding, error) {
	held := &holding{slots: d.cfg.Attempts, tenant: q.Tenant, deadline: time.Now().Add(q.draft.MaxExecution)}
	var token state.Token
	if r := q.remote; r != nil {
		token, held.slots, held.lease = r.token, d.cfg.Claims, &claimLease{leases: r.leases, ttl: r.ttl}
	} else {
		_, _ = rand.Read(token[:]) // It never fails.
	}
	purpose := state.ToStart
	if q.NoStart {
		purpose = state.ToLook
	} else if q.resumes {
		purpose = state.ToResume
	}
	t := &Try{Claim: state.NewClaim(purpose, q.draft.Started(token, d.Now(), q.RerunWindow), d.Name), holding: held}
	err := d.claimer.Claim(ctx, t, giveUp)
	met, won := t.Result()
	switch {
	case won:
		return met, held, nil
	case !t.Unsettled():
		held.release(d.Life)
	case q.remote != nil:
		// If the write landed, a repeat of the call may have been granted that claim by
		// another process. So it is left as it is, with its lease.
		held.disown()
		held.release(d.Life)
	default:
		go func() {
			defer held.release(d.Life)
			d.reporter.Abandon(t)
		}()
	}
	return met, nil, err
}

func (d *Desk) expired(r *state.Record) bool { return d.Now().Sub(r.FinishedAt) > d.cfg.Retention() }

// answer is the reply to a request that ran nothing. met and err are from claimOrWait.
func (d *Desk) answer(q *request, met *state.Record, err error) (record.Result, error) {
	switch {
	case met == nil:
		return record.Result{ID: q.draft.ID}, err
	case err != nil:
		res, _ := state.Answer(&q.draft, met, false) // The wait for met has failed, and err says how.
		return res, err
	case met.Finished():
		d.cache.put(met, q.erased)
	}
	// With no archive a key is forgotten after the retention, and replays until then.
	res, err := state.Answer(&q.draft, met, d.Archive.Keeps() && d.expired(met))
	if errors.Is(err, record.ErrUnavailable) {
		d.Log.Error("cannot replay a stored response", "id", met.ID, "error", met.ResponseErr)
	}
	return res, err
}
