package hot

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// Dump takes the tier's records out for a backup, and puts them back.
type Dump struct{ *conn }

// Pair is one key, named without its namespace. Backups hold it as JSON.
type Pair struct {
	Name  string `json:"name"`
	Value []byte `json:"value"`
}

// Parse returns the value in a pair, and for a log entry, whether it has this kind.
func (d Dump) Parse(p Pair, kind record.LogKind) (v codec.Value, isKind bool) {
	key := []byte(d.keys.root + p.Name)
	id, _ := d.keys.idOf(key) // A dump has no key without an id.
	return codec.Value{ID: id, IsLog: hasPrefix(key, d.keys.log), Bytes: p.Value}, strings.HasSuffix(p.Name, "/"+string(kind))
}

// EntryName is the name of a log entry's pair.
func (d Dump) EntryName(id record.ID, fence int64, kind record.LogKind) string {
	return d.entryKey(id, fence, kind)[len(d.keys.root):]
}

// Open streams the open records. Each is encoded anew, since a claim's fence is only
// its revision in this etcd until it is written down.
func (d Dump) Open(ctx context.Context) iter.Seq2[Pair, error] {
	return decoded(d.conn, d.unfinished(ctx, ""), func(id record.ID, kv *mvccpb.KeyValue) (Pair, error) {
		pair := Pair{Name: string(kv.Key[len(d.keys.root):]), Value: kv.Value}
		r, err := d.decodeSound(id, kv)
		if err == nil {
			pair.Value = codec.EncodeRecord(r)
		} else if errors.Is(err, record.ErrDamaged) {
			err = nil // It stays as it is, so that it still shows.
		}
		return pair, err
	})
}

// Finished streams the finished records.
func (d Dump) Finished(ctx context.Context) iter.Seq2[Pair, error] {
	return d.verbatim(ctx, d.keys.done)
}

// Entries streams the log entries.
func (d Dump) Entries(ctx context.Context) iter.Seq2[Pair, error] { return d.verbatim(ctx, d.keys.log) }

func (d Dump) verbatim(ctx context.Context, prefix string) iter.Seq2[Pair, error] {
	return decoded(d.conn, d.scan(ctx, prefix), func(_ record.ID, kv *mvccpb.KeyValue) (Pair, error) {
		return Pair{Name: string(kv.Key[len(d.keys.root):]), Value: kv.Value}, nil
	})
}

// Current returns a pair from a backup in this program's format, or why it is not one
// that this package dumps.
func (d Dump) Current(p Pair) (Pair, error) {
	key, l := []byte(d.keys.root+p.Name), &d.keys
	if !slices.ContainsFunc([]string{l.open, l.letters, l.done, l.log}, func(prefix string) bool { return hasPrefix(key, prefix) }) {
		return p, fmt.Errorf("%q names no record or log entry", p.Name)
	}
	id, err := l.idOf(key)
	if err == nil {
		p.Value, err = codec.Value{ID: id, IsLog: hasPrefix(key, l.log), Bytes: p.Value}.Current()
	}
	return p, err
}

// Load writes up to MaxOps pairs into a namespace that has no store.
func (d Dump) Load(ctx context.Context, pairs []Pair) error {
	puts := make([]txn.Op, len(pairs))
	for i, p := range pairs {
		puts[i] = txn.Put(d.keys.root+p.Name, p.Value)
	}
	resp, err := d.txn(ctx, []txn.Cmp{unchanged(d.keys.meta, state.Absent)}, puts...)
	if err == nil && !resp.Succeeded {
		return fmt.Errorf("%w: a store was opened in this namespace during the restore", record.ErrSettings)
	}
	return err
}
