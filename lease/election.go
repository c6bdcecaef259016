package lease

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// resignPause gives the other candidates the first try after a leader's job failed.
const resignPause = time.Second

// Lead runs job whenever this owner holds the election key, until ctx ends. The
// job's context ends with the term. If the job returns by itself, the owner
// resigns, so that one that is better placed can take over.
//
// For a moment two owners can both believe that they lead. An election saves
// duplicate effort; the job's own writes must make a duplicate harmless.
func (o *Owner) Lead(ctx context.Context, key string, job func(context.Context)) {
	for ctx.Err() == nil {
		term, err := o.Await(ctx)
		if err != nil {
			return
		}
		o.campaign(ctx, term, key, job)
	}
}

// campaign tries for the key once, and returns when it is worth trying again.
func (o *Owner) campaign(ctx context.Context, term *Term, key string, job func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term.ctx, cancel)()

	callCtx, done := call(ctx)
	resp, err := o.client.Txn(callCtx).
		If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
		Then(clientv3.OpPut(key, o.cfg.Value, clientv3.WithLease(term.ID))).
		Else(clientv3.OpGet(key)).
		Commit()
	done()
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		// The lease has expired. Say so now, since the next heartbeat would find out later.
		term.Drop()
	}
	if err != nil {
		// A full etcd refuses the transaction even if this owner holds the key already. The
		// leader's job may be what frees space, so a plain read checks whether it still leads.
		callCtx, done = call(ctx)
		held, err := o.client.Get(callCtx, key)
		done()
		if err == nil && len(held.Kvs) > 0 && held.Kvs[0].Lease == int64(term.ID) {
			o.lead(ctx, term, key, held.Header.Revision, job)
		} else {
			sleep(ctx, 5*retryPause)
		}
		return
	}
	if resp.Succeeded || resp.Responses[0].GetResponseRange().Kvs[0].Lease == int64(term.ID) {
		o.lead(ctx, term, key, resp.Header.Revision, job)
		return
	}
	// A watch on a member that went silent never fires, so look again after a TTL.
	ctx, done = context.WithTimeout(ctx, term.TTL)
	defer done()
	o.awaitDelete(ctx, key, resp.Header.Revision)
}

func (o *Owner) lead(ctx context.Context, term *Term, key string, revision int64, job func(context.Context)) {
	jobCtx, depose := context.WithCancel(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		o.awaitDelete(jobCtx, key, revision)
		depose()
	}()
	job(jobCtx)
	deposed := jobCtx.Err() != nil
	depose()
	<-watched
	if deposed {
		return
	}
	callCtx, done := call(ctx)
	defer done()
	// If this fails the key is still ours, and the job runs here again.
	_, _ = o.client.Txn(callCtx).
		If(clientv3.Compare(clientv3.LeaseValue(key), "=", term.ID)).
		Then(clientv3.OpDelete(key)).
		Commit()
	sleep(ctx, resignPause)
}

// awaitDelete returns when key is deleted after revision, or the watch breaks.
func (o *Owner) awaitDelete(ctx context.Context, key string, revision int64) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watch := o.client.Watch(clientv3.WithRequireLeader(ctx), key, clientv3.WithRev(revision+1), clientv3.WithFilterPut())
	for resp := range watch {
		if len(resp.Events) > 0 {
			return
		}
	}
	sleep(ctx, retryPause)
}
