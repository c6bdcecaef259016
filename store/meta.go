package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// meta is the store's identity, and the settings that all its processes must share.
type meta struct {
	Format   int    `json:"format"`
	Identity string `json:"identity"`
	// Archive is the archive's identity, and empty for archive none.
	Archive    string `json:"archive,omitempty"`
	TenantRule string `json:"tenant_rule,omitempty"`
	Encrypted  bool   `json:"encrypted,omitempty"`
	// Base is added to etcd's revisions to give fences and the tiers' revisions.
	// Reopen raises it, so that they go on rising after etcd has gone back.
	Base       int64      `json:"base,omitempty"`
	Distrusted []Distrust `json:"distrusted,omitempty"`

	revision int64
}

func (m *meta) encode() string {
	value, _ := json.Marshal(m) // only strings, numbers and booleans
	return string(value)
}

// guards is the store's shared state at one revision. meta is nil if there is no store.
type guards struct {
	meta             *meta
	horizon, copying int64
	revision         int64
}

func (s *Store) guardReads() []clientv3.Op {
	return []clientv3.Op{clientv3.OpGet(s.keys.meta), clientv3.OpGet(s.keys.horizon), clientv3.OpGet(s.keys.copying)}
}

func decodeGuards(gets []*pb.ResponseOp, revision int64) (g guards, err error) {
	g.revision = revision
	kv := first(gets[0])
	if kv == nil {
		return g, nil
	}
	g.meta = &meta{revision: kv.ModRevision}
	if err := json.Unmarshal(kv.Value, g.meta); err != nil {
		return g, fmt.Errorf("%w: the store's meta key: %w", ErrFormat, err)
	}
	if err := checkFormat(g.meta.Format); err != nil {
		return g, fmt.Errorf("the store: %w", err)
	}
	if g.horizon, err = decodeRevision(first(gets[1])); err != nil {
		return g, err
	}
	g.copying, err = decodeRevision(first(gets[2]))
	return g, err
}

func (s *Store) readGuards(ctx context.Context) (guards, error) {
	resp, err := s.txn(ctx, nil, s.guardReads()...)
	if err != nil {
		return guards{}, err
	}
	return decodeGuards(resp.Responses, resp.Header.Revision)
}

// refresh reads the guards, and adopts the meta in them.
func (s *Store) refresh(ctx context.Context) (guards, error) {
	g, err := s.readGuards(ctx)
	if err != nil {
		return g, err
	}
	return g, s.adopt(g.meta)
}

const reopenAdvice = "restore it, or run `idem reopen` to go on without what was lost"

// adopt makes m the meta that claims compare, if this process agrees with it.
func (s *Store) adopt(m *meta) error {
	known := s.meta.Load()
	switch {
	case m == nil:
		return fmt.Errorf("%w: etcd no longer has namespace %q: %s", ErrDataLoss, s.cfg.Namespace, reopenAdvice)
	case known != nil && known.Identity != m.Identity:
		return fmt.Errorf("%w: etcd now holds another store than the one this process opened: restart it", ErrDataLoss)
	case m.Archive == "" && s.archive != nil:
		return fmt.Errorf("%w: the store has archive none: pass `--archive none`, or run `idem reopen` to give it this archive", ErrSettings)
	case m.Archive != "" && s.archive == nil:
		return fmt.Errorf("%w: the store has an archive and would forget keys without it: pass it in --archive (`idem backup` and `idem restore` move a store to another)", ErrSettings)
	case s.cfg.TenantRule != "" && m.TenantRule != "" && s.cfg.TenantRule != m.TenantRule:
		return fmt.Errorf("%w: its tenant rule is %q, not %q, and a retry under another rule would run again: pass that rule, or change it on purpose with `idem settings set --tenant RULE`",
			ErrSettings, m.TenantRule, s.cfg.TenantRule)
	}
	if known == nil || known.revision != m.revision || known.encode() != m.encode() {
		s.meta.Store(m)
	}
	return nil
}

// checkKeys is for runners alone: a tool without keys can still list records.
func (s *Store) checkKeys(m *meta) error {
	if m.Encrypted && s.cfg.Keys == nil {
		return fmt.Errorf("%w: its responses are encrypted and no encryption keys were given: pass the key file, or stop encrypting on purpose with `idem settings set --encryption off`", ErrSettings)
	}
	return nil
}

// checkArchive tells whether p comes from the archive of the store m.
func checkArchive(m *meta, p Progress) error {
	if p.Identity != m.Archive || p.Store != "" && p.Store != m.Identity {
		return fmt.Errorf("%w: this is not the store's archive: correct --archive, or if the archive was lost, %s", ErrSettings, reopenAdvice)
	}
	return nil
}

// checkTiers compares an archive's progress with a horizon read before it and a
// copying read after it. In that order, a failure is never a race.
func checkTiers(horizon, copiedThrough, copying int64) error {
	if copiedThrough < horizon {
		return fmt.Errorf("%w: the archive ends at revision %d, and etcd has let go of records up to %d: %s", ErrDataLoss, copiedThrough, horizon, reopenAdvice)
	}
	if copiedThrough > copying {
		return fmt.Errorf("%w: etcd is older than its archive (revision %d, against %d): %s", ErrDataLoss, copying, copiedThrough, reopenAdvice)
	}
	return nil
}

// audit checks that the two tiers hold every record between them.
func (s *Store) audit(ctx context.Context) (guards, Progress, error) {
	before, err := s.refresh(ctx)
	if err != nil || s.archive == nil {
		return before, Progress{}, err
	}
	p, err := s.progress(ctx, s.archive)
	if err != nil {
		return before, p, err
	}
	after, err := s.refresh(ctx)
	if err != nil {
		return before, p, err
	}
	if after.meta.revision != before.meta.revision {
		return after, p, errMetaChanged
	}
	return after, p, checkTiers(before.horizon, p.CopiedThrough, after.copying)
}

var errMetaChanged = errors.New("the store's settings changed meanwhile")

// writeMeta replaces the meta at the given revision, which is 0 for none, and
// sets both of the tiers' marks to copiedThrough.
func (s *Store) writeMeta(ctx context.Context, revision int64, m *meta, copiedThrough int64) (bool, error) {
	resp, err := s.txn(ctx, []clientv3.Cmp{unchanged(s.keys.meta, revision)},
		clientv3.OpPut(s.keys.meta, m.encode()),
		clientv3.OpPut(s.keys.horizon, encodeRevision(copiedThrough)),
		clientv3.OpPut(s.keys.copying, encodeRevision(copiedThrough)))
	return err == nil && resp.Succeeded, err
}

func newMeta(archive string) *meta {
	return &meta{Format: FormatVersion, Identity: rand.Text(), Archive: archive}
}

// SettingsChange names the shared settings to change. Nil leaves one as it is.
type SettingsChange struct {
	// TenantRule gives every request a new id, so a retry of a request from before
	// the change runs again.
	TenantRule *string
	// Encrypted, when false, lets runners without keys start.
	Encrypted *bool
	// Trust ends each Distrust of this route. Use it once the route's work always goes
	// through its reconciler, and the dead letters from before that are settled.
	Trust *string
}

// ChangeSettings changes settings on purpose. Running processes that disagree
// with the new ones refuse new keys from their next claim on.
func (s *Store) ChangeSettings(ctx context.Context, c SettingsChange) error {
	return s.editMeta(ctx, func(m *meta) {
		if c.TenantRule != nil {
			m.TenantRule = *c.TenantRule
		}
		if c.Encrypted != nil {
			m.Encrypted = *c.Encrypted
		}
		if c.Trust != nil {
			m.Distrusted = slices.DeleteFunc(slices.Clone(m.Distrusted), func(d Distrust) bool { return d.Route == *c.Trust })
		}
	})
}

func (s *Store) editMeta(ctx context.Context, edit func(*meta)) error {
	for {
		g, err := s.refresh(ctx)
		if err != nil {
			return err
		}
		next := *g.meta
		if edit(&next); next.encode() == g.meta.encode() {
			return nil
		}
		resp, err := s.txn(ctx, []clientv3.Cmp{unchanged(s.keys.meta, next.revision)}, clientv3.OpPut(s.keys.meta, next.encode()))
		if err != nil {
			return err
		}
		if resp.Succeeded {
			next.revision = resp.Header.Revision
			_ = s.adopt(&next) // if this process now disagrees, its next claim says so
			return nil
		}
	}
}
