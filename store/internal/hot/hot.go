// Package hot is the tier in etcd, spoken to in records. It is the only code that knows
// the layout of the keys, builds transactions, and turns etcd's revisions into versions,
// fences and positions.
//
// A version is a key's mod revision. A fence or a position is a revision plus a base
// in the store's settings: a fence is that of a claim, and a position that of a finish.
package hot

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// callTimeout bounds one call to etcd. A proposal sent to a dead leader is lost
// in silence, so only a short deadline and another try get past it.
const callTimeout = 1500 * time.Millisecond

// MaxOps bounds the keys in one transaction. It leaves room for nesting within the 128
// operations that etcd allows.
const MaxOps = 100

// Tier is one namespace in etcd.
type Tier struct {
	Records   *Records
	Scans     Scans
	Watches   Watches
	Marks     Marks
	Processes Processes
	Cluster   Cluster
	Dump      Dump
	Figures   Figures
	Labels    Labels
	Events    Events
	Timers    Timers

	conn *conn
}

// New connects to nothing. quota is etcd's, for a server that does not report it.
func New(client *clientv3.Client, namespace string, responses codec.Responses, quota int64) *Tier {
	c := &conn{client: client, keys: newLayout(namespace), responses: responses, settings: func() *state.Settings { return nil }}
	records := newRecords(c)
	return &Tier{
		Records: records, Scans: Scans{c}, Watches: Watches{c, records}, Marks: Marks{c},
		Processes: Processes{c}, Cluster: Cluster{c, quota}, Dump: Dump{c}, Figures: Figures{c}, Timers: Timers{c},
		Labels: Labels{c}, Events: Events{c}, conn: c,
	}
}

// Heed tells the tier where to find the settings, which say what it writes beside a record.
func (t *Tier) Heed(settings func() *state.Settings) { t.conn.settings = settings }

// conn is what each part of the tier needs to reach its keys.
type conn struct {
	client    *clientv3.Client
	keys      layout
	responses codec.Responses
	// settings are those that the process has accepted, or nil.
	settings func() *state.Settings
}

// call is the context for one call that needs a quorum.
func call(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
}

func (c *conn) txn(ctx context.Context, ifs []txn.Cmp, then ...txn.Op) (*clientv3.TxnResponse, error) {
	ctx, cancel := call(ctx, callTimeout)
	defer cancel()
	resp, err := txn.Send(ctx, c.client.KV, ifs, then)
	if err != nil {
		return nil, classify(fmt.Errorf("etcd: %w", err))
	}
	return resp, nil
}

// classify marks those of etcd's errors that a decision depends on.
func classify(err error) error {
	switch {
	case errors.Is(err, rpctypes.ErrNoLeader):
		return state.Mark(err, state.ErrNotSent)
	case errors.Is(err, rpctypes.ErrNoSpace):
		return state.Mark(err, state.ErrFull)
	}
	return err
}

// first is the key that a Get in a transaction found, or nil.
func first(resp *pb.ResponseOp) *mvccpb.KeyValue {
	if kvs := resp.GetResponseRange().GetKvs(); len(kvs) > 0 {
		return kvs[0]
	}
	return nil
}

// decode gives a stand-in for a damaged record, so that it ends no scan and can be settled.
func (c *conn) decode(id record.ID, kv *mvccpb.KeyValue) (*state.Record, error) {
	r, err := c.decodeSound(id, kv)
	if errors.Is(err, record.ErrDamaged) {
		r, err = codec.Salvage(id, kv.Value, hasPrefix(kv.Key, c.keys.done)), nil
		stamp(r, kv.ModRevision, hasPrefix(kv.Key, c.keys.letters))
	}
	return r, err
}

// decodeSound is for the reads that a request is answered from.
func (c *conn) decodeSound(id record.ID, kv *mvccpb.KeyValue) (*state.Record, error) {
	r, err := codec.DecodeRecord(id, kv.Value)
	if err != nil {
		return nil, err
	}
	stamp(r, kv.ModRevision, hasPrefix(kv.Key, c.keys.letters))
	c.responses.Open(r)
	return r, nil
}

// stamp notes the revision at which r was written. A claim can't hold its own revision,
// so it is stored with no fence and gets it here. Every later write stores that fence.
func stamp(r *state.Record, revision int64, isAmongLetters bool) {
	if r.Version = state.Version(revision); isAmongLetters {
		r.Version += amongLetters
	}
	if r.Fence == 0 {
		r.Fence = int64(r.Base) + revision
	}
}

func positionOf(s *state.Settings, revision int64) state.Position {
	return s.Base + state.Position(revision)
}

func revisionOf(s *state.Settings, p state.Position) int64 { return int64(p - s.Base) }
