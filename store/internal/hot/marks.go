package hot

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
)

// Marks reads and writes the store's settings, and the marks that tie it to its archive.
type Marks struct{ *conn }

func (l *layout) markReads() []txn.Op {
	return []txn.Op{txn.Get(l.meta), txn.Get(l.horizon), txn.Get(l.copying)}
}

func decodeMarks(gets []*pb.ResponseOp, revision int64) (m state.Marks, err error) {
	kv := first(gets[0])
	if kv == nil {
		return state.Marks{Now: state.Position(revision)}, nil
	}
	if m.Settings, err = codec.DecodeSettings(kv.Value); err != nil {
		return m, err
	}
	m.Settings.Version, m.Now = state.Version(kv.ModRevision), positionOf(m.Settings, revision)
	if m.Horizon, err = decodeNumber[state.Position](first(gets[1])); err != nil {
		return m, err
	}
	m.Copying, err = decodeNumber[state.Position](first(gets[2]))
	return m, err
}

// Read needs a quorum.
func (m Marks) Read(ctx context.Context) (state.Marks, error) {
	resp, err := m.txn(ctx, nil, m.keys.markReads()...)
	if err != nil {
		return state.Marks{}, err
	}
	return decodeMarks(resp.Responses, resp.Header.Revision)
}

// Save replaces the settings if they are still at s.Version, and then sets s.Version.
// Otherwise it returns state.ErrSettingsChanged.
func (m Marks) Save(ctx context.Context, s *state.Settings) error { return m.save(ctx, s, nil) }

// SaveWithin is Save, if an archive that reaches through and etcd hold every record between them.
func (m Marks) SaveWithin(ctx context.Context, s *state.Settings, through state.Position) error {
	return m.save(ctx, s, []txn.Cmp{atMost(m.keys.horizon, through), atLeast(m.keys.copying, through)})
}

// Reset is Save, and also sets both marks to a position.
func (m Marks) Reset(ctx context.Context, s *state.Settings, p state.Position) error {
	return m.save(ctx, s, nil, txn.Put(m.keys.horizon, []byte(encodeNumber(p))), txn.Put(m.keys.copying, []byte(encodeNumber(p))))
}

func (m Marks) save(ctx context.Context, s *state.Settings, ifs []txn.Cmp, also ...txn.Op) error {
	resp, err := m.txn(ctx, append(ifs, unchanged(m.keys.meta, s.Version)), append(also, txn.Put(m.keys.meta, codec.EncodeSettings(s)))...)
	if err != nil {
		return err
	}
	if !resp.Succeeded {
		return state.ErrSettingsChanged
	}
	s.Version = state.Version(resp.Header.Revision)
	return nil
}

// Orphaned reports whether the namespace has keys but no settings.
func (m Marks) Orphaned(ctx context.Context) (bool, error) {
	resp, err := m.txn(ctx, []txn.Cmp{unchanged(m.keys.meta, state.Absent)}, txn.FirstKey(m.keys.root, txn.End(m.keys.root)))
	return err == nil && resp.Succeeded && first(resp.Responses[0]) != nil, err
}

// Touch makes a write that changes nothing but leaves a key in the namespace.
func (m Marks) Touch(ctx context.Context) error {
	_, err := m.txn(ctx, nil, txn.Put(m.keys.touched, nil))
	return err
}
