package hot

import (
	"cmp"
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// A watch on a member that went silent never fires, so Letters also reads them all again.
// It rests this many times as long as that took, and at least minLetterRest.
const (
	letterRest    = 200
	minLetterRest = 2 * time.Second
)

// Follower keeps a picture of the dead letters. One goroutine calls it.
type Follower interface {
	Put(letter *state.Record)
	Drop(id record.ID)
	// A dead letter that is not Put between BeginPass and EndPass is gone.
	BeginPass()
	EndPass()
}

// Letters tells f of every dead letter, and then of each change, until ctx ends or the
// watch breaks. A change may come after a pass that was newer, but the last word is right.
func (w Watches) Letters(ctx context.Context, f Follower) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watch := w.client.Watch(clientv3.WithRequireLeader(ctx), w.keys.letters, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	var due <-chan time.Time
	for {
		select {
		case resp, ok := <-watch:
			if !ok || resp.Err() != nil {
				return cmp.Or(ctx.Err(), resp.Err(), ErrWatchBroke)
			}
			if due == nil {
				due = time.After(0) // The watch is in place, so the first pass leaves no gap.
			}
			for _, e := range resp.Events {
				w.tell(f, e.Kv, e.Type == clientv3.EventTypeDelete)
			}
		case <-due:
			began := time.Now()
			f.BeginPass()
			for kv, err := range w.scan(ctx, w.keys.letters) {
				if err != nil {
					return err
				}
				w.tell(f, kv, false)
			}
			f.EndPass()
			due = time.After(max(minLetterRest, letterRest*time.Since(began)))
		}
	}
}

// tell passes over what it can't read, so that one damaged dead letter stops no other.
func (w Watches) tell(f Follower, kv *mvccpb.KeyValue, deleted bool) {
	id, err := w.keys.idOf(kv.Key)
	if err != nil {
		return
	}
	if deleted {
		f.Drop(id)
	} else if letter, err := w.decode(id, kv); err == nil {
		f.Put(letter)
	}
}
