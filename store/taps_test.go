package store_test

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/internal/cold"
)

// tap sits on one node's connection to etcd.
type tap struct {
	hook atomic.Pointer[func(req any, send func() error) error]
}

var errLost = status.Error(codes.Unavailable, "the connection broke")

func (t *tap) intercept(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption) error {
	send := func() error { return call(ctx, method, req, reply, conn, options...) }
	if hook := t.hook.Load(); hook != nil {
		return (*hook)(req, send)
	}
	return send()
}

// onTxn runs hook in place of each transaction that matches, until the next call.
func (t *tap) onTxn(match func(*pb.TxnRequest) bool, hook func(txn *pb.TxnRequest, send func() error) error) {
	all := func(req any, send func() error) error {
		if txn, ok := req.(*pb.TxnRequest); ok && match(txn) {
			return hook(txn, send)
		}
		return send()
	}
	t.hook.Store(&all)
}

func firstOnly(match func(*pb.TxnRequest) bool) func(*pb.TxnRequest) bool {
	var used atomic.Bool
	return func(txn *pb.TxnRequest) bool { return match(txn) && !used.Swap(true) }
}

// delay fails the next matching transaction, and hands it over to be landed later.
func (t *tap) delay(match func(*pb.TxnRequest) bool) <-chan *pb.TxnRequest {
	delayed := make(chan *pb.TxnRequest, 1)
	t.onTxn(firstOnly(match), func(txn *pb.TxnRequest, _ func() error) error {
		delayed <- proto.CloneOf(txn)
		return errLost
	})
	return delayed
}

// dropReply lets the next matching transaction land, and fails its call.
func (t *tap) dropReply(match func(*pb.TxnRequest) bool) <-chan struct{} {
	dropped := make(chan struct{})
	t.onTxn(firstOnly(match), func(_ *pb.TxnRequest, send func() error) error {
		defer close(dropped)
		_ = send()
		return errLost
	})
	return dropped
}

func (g *rig) land(txn *pb.TxnRequest) {
	_, err := pb.NewKVClient(g.etcd.ActiveConnection()).Txn(g.Context(), txn, grpc.WaitForReady(true))
	require.NoError(g, err)
}

func hasOp(txn *pb.TxnRequest, is func(*pb.RequestOp) bool) bool {
	return slices.ContainsFunc(txn.GetSuccess(), func(op *pb.RequestOp) bool { return is(op) || hasOp(op.GetRequestTxn(), is) })
}

func puts(under string) func(*pb.TxnRequest) bool {
	return func(txn *pb.TxnRequest) bool {
		return hasOp(txn, func(op *pb.RequestOp) bool { return bytes.HasPrefix(op.GetRequestPut().GetKey(), []byte(prefix+under)) })
	}
}

func deletes(under string) func(*pb.TxnRequest) bool {
	return func(txn *pb.TxnRequest) bool {
		return hasOp(txn, func(op *pb.RequestOp) bool {
			return bytes.HasPrefix(op.GetRequestDeleteRange().GetKey(), []byte(prefix+under))
		})
	}
}

// tappedArchive passes calls on to a real archive, which a test can swap or cut off.
type tappedArchive struct {
	cold.Upkeep
	cold.Details
	db           atomic.Pointer[archive.DB]
	down, frozen atomic.Bool // frozen refuses only Append
	// blind refuses the look-ups of background checks, so that only a claim's own guard is left.
	blind atomic.Bool
	// stale answers the next look-up of a key, as if that had been made earlier.
	stale atomic.Pointer[archive.DB]
}

var errArchiveDown = errors.New("the archive is switched off")

func (a *tappedArchive) use(db *archive.DB) { a.db.Store(db) }
func (a *tappedArchive) real() *archive.DB  { return a.db.Load() }

func (a *tappedArchive) Lookup(ctx context.Context, ids []store.ID, twins ...cold.Twins) (store.Progress, []store.Row, error) {
	if a.down.Load() || a.blind.Load() && len(ids)+len(twins) == 0 {
		return store.Progress{}, nil, errArchiveDown
	}
	if len(ids)+len(twins) > 0 {
		if db := a.stale.Swap(nil); db != nil {
			return db.Lookup(ctx, ids, twins...)
		}
	}
	return a.real().Lookup(ctx, ids, twins...)
}

func (a *tappedArchive) Append(ctx context.Context, batch store.Batch) error {
	if a.down.Load() || a.frozen.Load() {
		return errArchiveDown
	}
	return a.real().Append(ctx, batch)
}

func (a *tappedArchive) Init(ctx context.Context) error               { return a.real().Init(ctx) }
func (a *tappedArchive) Migrate(ctx context.Context) error            { return a.real().Migrate(ctx) }
func (a *tappedArchive) Settings(ctx context.Context) ([]byte, error) { return a.real().Settings(ctx) }
func (a *tappedArchive) Bind(ctx context.Context, to string) error    { return a.real().Bind(ctx, to) }

func (a *tappedArchive) Rows(ctx context.Context, q store.RowQuery) iter.Seq2[store.Row, error] {
	return a.real().Rows(ctx, q)
}

func (a *tappedArchive) Logs(ctx context.Context, prefix []byte) iter.Seq2[store.LogRow, error] {
	return a.real().Logs(ctx, prefix)
}

func (a *tappedArchive) Expire(ctx context.Context, before time.Time, limit int) (int, error) {
	return a.real().Expire(ctx, before, limit)
}

func (a *tappedArchive) ExpireLabels(ctx context.Context, before time.Time, limit int) (int, error) {
	return a.real().ExpireLabels(ctx, before, limit)
}
