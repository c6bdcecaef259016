package hot

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// ReadLocal asks one member for a finished record, with no quorum. A stale
// member can only miss one, since finished records never change.
func (r *Records) ReadLocal(ctx context.Context, id record.ID) (*state.Record, error) {
	got, err := r.localReads.Do(ctx, id, 0, id)
	if err != nil || first(got) == nil {
		return nil, err
	}
	return r.decodeSound(id, first(got))
}

// localTries gets past a member that is stopping. etcd's client repeats no transaction by itself.
const localTries = 3

// sendLocalReads waits no longer than its callers do. A batch that went on waiting for a silent member
// would keep later ones from the others.
func (c *conn) sendLocalReads(ctx context.Context, ids []record.ID) ([]*pb.ResponseOp, error) {
	ops := make([]txn.Op, len(ids))
	for i, id := range ids {
		ops[i] = txn.GetLocal(recordKey(c.keys.done, id))
	}
	ctx, cancel := context.WithTimeout(ctx, state.GlanceTimeout)
	defer cancel()
	for try := 1; ; try++ {
		resp, err := txn.Send(ctx, c.client.KV, nil, ops)
		if err == nil {
			return resp.Responses, nil
		}
		if try == localTries || ctx.Err() != nil {
			return nil, err
		}
	}
}
