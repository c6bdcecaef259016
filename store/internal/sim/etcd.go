package sim

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/idem/idem/store/internal/sim/memetcd"
)

// etcd adds to the data model what takes time: the expiry of leases, and watches.
type etcd struct {
	*memetcd.Store
	world *world
	// terms has each lease's, at its id less one.
	terms   []leaseTerm
	watches []*watch
}

type leaseTerm struct{ ttl, until time.Duration }

// client returns etcd's real client on the simulated network. A method that the store does
// not use is left to a nil interface, and panics.
func (t *task) client() *clientv3.Client {
	return &clientv3.Client{KV: clientv3.NewKVFromKVClient(kvLink{task: t}, nil), Lease: leaseLink{task: t}, Watcher: watchLink{task: t}}
}

type kvLink struct {
	pb.KVClient
	task *task
}

func (l kvLink) Range(ctx context.Context, req *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	return call(ctx, l.task, "etcd read", string(req.Key), func() (*pb.RangeResponse, error) { return l.task.world.etcd.Range(req), nil })
}

func (l kvLink) Put(ctx context.Context, req *pb.PutRequest, _ ...grpc.CallOption) (*pb.PutResponse, error) {
	resp, err := l.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: req}}}})
	return &pb.PutResponse{Header: resp.GetHeader()}, err
}

func (l kvLink) Txn(ctx context.Context, req *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	return call(ctx, l.task, "etcd transaction", string(firstKey(req)), func() (*pb.TxnResponse, error) { return l.task.world.etcd.Txn(req) })
}

func firstKey(req *pb.TxnRequest) []byte {
	if len(req.Compare) > 0 {
		return req.Compare[0].Key
	}
	switch op := req.Success[0].Request.(type) {
	case *pb.RequestOp_RequestTxn:
		return firstKey(op.RequestTxn)
	case *pb.RequestOp_RequestRange:
		return op.RequestRange.Key
	case *pb.RequestOp_RequestPut:
		return op.RequestPut.Key
	}
	return req.Success[0].GetRequestDeleteRange().Key
}

type leaseLink struct {
	clientv3.Lease
	task *task
}

func (l leaseLink) Grant(ctx context.Context, ttl int64) (*clientv3.LeaseGrantResponse, error) {
	e := l.task.world.etcd
	return call(ctx, l.task, "lease grant", "", func() (*clientv3.LeaseGrantResponse, error) {
		e.terms = append(e.terms, leaseTerm{ttl: time.Duration(ttl) * time.Second})
		id := int64(len(e.terms))
		e.Grant(id)
		e.renew(id)
		return &clientv3.LeaseGrantResponse{ID: clientv3.LeaseID(id), TTL: ttl}, nil
	})
}

func (l leaseLink) KeepAliveOnce(ctx context.Context, id clientv3.LeaseID) (*clientv3.LeaseKeepAliveResponse, error) {
	e := l.task.world.etcd
	return call(ctx, l.task, "heartbeat", "", func() (*clientv3.LeaseKeepAliveResponse, error) {
		if !e.Alive(int64(id)) {
			return nil, rpctypes.ErrLeaseNotFound
		}
		e.renew(int64(id))
		return &clientv3.LeaseKeepAliveResponse{ID: id}, nil
	})
}

func (l leaseLink) Revoke(ctx context.Context, id clientv3.LeaseID) (*clientv3.LeaseRevokeResponse, error) {
	return call(ctx, l.task, "lease revoke", "", func() (*clientv3.LeaseRevokeResponse, error) {
		return &clientv3.LeaseRevokeResponse{}, rpctypes.Error(l.task.world.etcd.Revoke(int64(id)))
	})
}

func (e *etcd) renew(id int64) {
	w, term := e.world, &e.terms[id-1]
	term.until = w.now() + term.ttl
	w.after(term.ttl+w.upTo(500*time.Millisecond), func() {
		if w.now() >= e.terms[id-1].until {
			e.expire(id)
		}
	})
}

func (e *etcd) expire(id int64) {
	if e.Revoke(id) == nil {
		e.world.observe(nil, false)
	}
}

type watchLink struct {
	clientv3.Watcher
	task *task
}

// watch delivers late while its process is paused or cut off, but never out of order.
type watch struct {
	ctx     context.Context
	process *process
	op      clientv3.Op
	pending []*mvccpb.Event
	// sending tells that a delivery is scheduled.
	sending bool

	mu  sync.Mutex // It orders a send and the close.
	out chan clientv3.WatchResponse
}

func (l watchLink) Watch(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	w, p := l.task.world, l.task.process
	v := &watch{ctx: ctx, process: p, op: clientv3.OpWatch(key, opts...), out: make(chan clientv3.WatchResponse, 1)}
	context.AfterFunc(ctx, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		close(v.out)
	})
	w.await(ctx, p.life, caller{l.task.id, "watch", key}, func(wake func()) {
		p.after(w.upTo(usualDelay), func() {
			w.etcd.watches = append(w.etcd.watches, v)
			if from := v.op.Rev(); from > 0 {
				i, _ := slices.BinarySearchFunc(w.etcd.History, from, func(e *mvccpb.Event, from int64) int { return int(e.Kv.ModRevision - from) })
				v.offer(w.etcd.History[i:])
			}
			if v.op.IsCreatedNotify() {
				v.send()
			}
			wake()
		})
	})
	return v.out
}

func (e *etcd) notify(events []*mvccpb.Event) {
	e.watches = slices.DeleteFunc(e.watches, func(v *watch) bool { return v.ctx.Err() != nil })
	for _, v := range e.watches {
		v.offer(events)
	}
}

func (v *watch) offer(events []*mvccpb.Event) {
	from, end := v.op.KeyBytes(), v.op.RangeBytes()
	for _, e := range events {
		inRange := bytes.Equal(e.Kv.Key, from) || bytes.Compare(e.Kv.Key, from) > 0 && bytes.Compare(e.Kv.Key, end) < 0
		filtered := e.Type == mvccpb.Event_PUT && v.op.IsFilterPut() || e.Type == mvccpb.Event_DELETE && v.op.IsFilterDelete()
		if inRange && !filtered && e.Kv.ModRevision >= v.op.Rev() {
			v.pending = append(v.pending, e)
		}
	}
	if len(v.pending) > 0 && !v.sending {
		v.send()
	}
}

func (v *watch) send() {
	w := v.process.world
	v.sending = true
	v.process.after(max(0, v.process.cutUntil-w.now())+w.upTo(10*usualDelay), func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.ctx.Err() != nil {
			return
		}
		select {
		case v.out <- clientv3.WatchResponse{Events: v.pending}:
			v.pending, v.sending = nil, false
		default:
			v.send()
		}
	})
}
