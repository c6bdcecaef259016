package hot

import (
	"context"
	"fmt"
	"iter"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// Labels is etcd's index of labels. It covers a record from when it stops running, until the
// archive has it or its dead letter's copy. A store with no archive has none.
type Labels struct{ *conn }

func (l *layout) labelPrefix(label record.Label) string {
	return fmt.Sprintf("%s%016x/", l.labels, uint64(codec.LabelSum(label)))
}

// labelKeys returns a record's keys in the index, each once. Two labels can be made to have one
// hash, and etcd refuses a whole batch that puts a key twice.
func (l *layout) labelKeys(id record.ID, labels record.Labels) (keys []string) {
	for name, value := range labels {
		keys = append(keys, recordKey(l.labelPrefix(record.Label{Name: name, Value: value}), id))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (c *conn) labelOps(id record.ID, change state.Change) (ops []txn.Op) {
	var labels record.Labels
	if next := change.Next; next != nil && next.State != record.Processing {
		labels = next.Labels
	} else if next == nil && change.Log != nil {
		labels = change.Log.Attempt.Labels
	}
	if len(labels) == 0 || c.settings() == nil || c.settings().Archive == "" {
		return nil
	}
	for _, key := range c.keys.labelKeys(id, labels) {
		ops = append(ops, txn.Put(key, nil))
	}
	return ops
}

// IDs streams the ids that have had a label, or by a rare chance another.
func (l Labels) IDs(ctx context.Context, label record.Label) iter.Seq2[record.ID, error] {
	prefix := l.keys.labelPrefix(label)
	return func(yield func(record.ID, error) bool) {
		for kv, err := range l.pages(ctx, prefix, clientv3.WithKeysOnly()) {
			var id record.ID
			if err == nil {
				id, err = record.ParseID(string(kv.Key[len(prefix):]))
			}
			if !yield(id, err) {
				return
			}
		}
	}
}

// Sweep deletes the entries up to a position, which the archive's index has.
func (l Labels) Sweep(ctx context.Context, settings *state.Settings, through state.Position) error {
	var deletes []txn.Op
	flush := func() (err error) {
		if len(deletes) > 0 {
			_, err = l.txn(ctx, []txn.Cmp{unchanged(l.keys.meta, settings.Version)}, deletes...)
		}
		deletes = nil
		return err
	}
	for kv, err := range l.scan(ctx, l.keys.labels, clientv3.WithKeysOnly()) {
		if err == nil && positionOf(settings, kv.ModRevision) <= through {
			key := string(kv.Key)
			deletes = append(deletes, txn.If([]txn.Cmp{unchanged(key, state.Version(kv.ModRevision))}, []txn.Op{txn.Delete(key)}, nil))
		}
		if err == nil && len(deletes) == MaxOps {
			err = flush()
		}
		if err != nil {
			return err
		}
	}
	return flush()
}
