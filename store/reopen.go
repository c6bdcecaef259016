package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// fenceMargin is more revisions than a lost etcd can have had beyond the last known one.
const fenceMargin = 1_000_000_000

// Gap says which keys a store no longer protects: a retry of one will run again.
type Gap struct {
	// Lost is "etcd" or "archive", and empty if nothing was lost.
	Lost string `json:"lost"`
	// Keys that finished between these times may be missing. A zero From means
	// since the store began.
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Open tells that attempts and dead letters that were open at From may be
	// missing too, however old.
	Open bool `json:"open"`
}

func (g Gap) String() string {
	if g.Lost == "" {
		return "the two tiers agree, and show no loss"
	}
	from := "the store's first day"
	if !g.From.IsZero() {
		from = g.From.Format(time.RFC3339)
	}
	text := fmt.Sprintf("the %s tier lost data: keys that finished from %s to %s are unprotected", g.Lost, from, g.Until.Add(time.Second-1).Format(time.RFC3339))
	if g.Open {
		text += ", as are attempts and dead letters that were open in that time"
	}
	return text + "; a retry of one may run again"
}

// ReopenOptions adjust Reopen.
type ReopenOptions struct {
	// DryRun only says what was lost.
	DryRun bool
	// EtcdRestored declares that etcd went back to a snapshot. The tiers can't show
	// that if nothing was archived since the snapshot, or if there is no archive.
	EtcdRestored bool
}

// Reopen lets a store take new keys again after one tier has lost data, and says
// which keys are unprotected. Whatever either tier still has stays protected, and
// new fences are higher than all earlier ones. It also gives an archive to a store
// that had none. On a sound store, or in a dry run, it changes no record or setting.
func Reopen(ctx context.Context, client *clientv3.Client, archive Archive, cfg Config, opts ReopenOptions) (Gap, error) {
	s, err := newStore(client, archive, cfg)
	if err != nil {
		return Gap{}, err
	}
	before, err := patiently(ctx, s.readGuards)
	if err != nil {
		return Gap{}, err
	}
	p, err := s.openArchive(ctx, !opts.DryRun && before.meta != nil)
	if err != nil && !errors.Is(err, ErrNoStore) {
		return Gap{}, err
	}
	g, err := s.readGuards(ctx)
	if err != nil {
		return Gap{}, unavailable(err)
	}
	g.horizon = min(g.horizon, before.horizon) // see checkTiers
	gap, sound, err := s.assess(ctx, g, p)
	if err == nil && opts.EtcdRestored {
		gap, sound = s.etcdGap(p), false
	}
	if err != nil || sound || opts.DryRun {
		return gap, err
	}
	if p, err = s.openArchive(ctx, true); err != nil {
		return gap, err
	}
	next := newMeta(p.Identity)
	next.TenantRule, next.Encrypted = s.cfg.TenantRule, s.cfg.Keys != nil
	if g.meta != nil {
		*next = *g.meta
	} else if p.Store != "" {
		next.Identity = p.Store
	}
	next.Archive, next.Base = p.Identity, s.baseAbove(p.CopiedThrough, g.copying, next.Base+g.revision)
	return gap, s.install(ctx, next, p.CopiedThrough)
}

// assess works out what was lost.
func (s *Store) assess(ctx context.Context, g guards, p Progress) (gap Gap, sound bool, err error) {
	switch {
	case g.meta == nil:
		if err := s.requireEmpty(ctx); p.Store == "" && !errors.Is(err, ErrDataLoss) {
			return gap, false, errors.Join(fmt.Errorf("%w in namespace %q", ErrNoStore, s.cfg.Namespace), err)
		}
		return s.etcdGap(p), false, nil
	case s.archive == nil:
		return gap, true, s.adopt(g.meta)
	case p.Store != "" && p.Store != g.meta.Identity:
		return gap, false, fmt.Errorf("%w: the archive belongs to another store: correct --archive", ErrSettings)
	case p.CopiedThrough > g.copying:
		return s.etcdGap(p), false, nil
	case p.CopiedThrough >= g.horizon:
		return gap, p.Identity == g.meta.Archive && p.Identity != "", nil
	}
	// Records leave etcd in order, so the loss ends where those past the horizon begin.
	gap = Gap{Lost: "archive", From: p.CopiedAt.UTC(), Until: s.now()}
	s.meta.Store(g.meta)
	for record, err := range s.records(s.scan(ctx, s.keys.done, clientv3.WithMinModRev(max(0, g.horizon+1-g.meta.Base)))) {
		if err != nil {
			return gap, false, unavailable(err)
		}
		if record.FinishedAt.Before(gap.Until) {
			gap.Until = record.FinishedAt
		}
	}
	return gap, false, nil
}

func (s *Store) etcdGap(p Progress) Gap {
	return Gap{Lost: "etcd", From: p.CopiedAt.UTC(), Until: s.now(), Open: true}
}

// baseAbove returns a base past every revision that the store has had. The clock
// covers a base from an earlier Reopen that was itself lost.
func (s *Store) baseAbove(known ...int64) int64 {
	return max(slices.Max(known)+fenceMargin, s.now().UnixMicro())
}

// install makes m the store's meta, in place of the one at m.revision. With its
// new base, every record in etcd counts as newer than the archive and is copied.
func (s *Store) install(ctx context.Context, m *meta, copiedThrough int64) error {
	s.meta.Store(m)
	if err := s.dropSuperseded(ctx); err != nil {
		return err
	}
	written, err := s.writeMeta(ctx, m.revision, m, copiedThrough)
	if err != nil {
		return unavailable(err)
	}
	if !written {
		return fmt.Errorf("%w: run the command again", errMetaChanged)
	}
	if s.archive == nil {
		return nil
	}
	return s.bind(ctx, m)
}

// dropSuperseded deletes open records whose key has since finished, which an old
// snapshot brings back. Left alone, each would become a dead letter that a
// verdict could finish a second time.
func (s *Store) dropSuperseded(ctx context.Context) error {
	for open, err := range s.openRecords(ctx) {
		if err != nil {
			return unavailable(err)
		}
		known, _, err := s.lookup(ctx, &s.primary, open.ID)
		if err == nil && known == nil {
			known, err = s.read(ctx, open.ID)
		}
		if err == nil && known != nil && known.Finished() {
			_, _, err = s.apply(ctx, open, change{})
		}
		if err != nil {
			return unavailable(err)
		}
	}
	return nil
}
