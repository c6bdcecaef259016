package tiers

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Status reads the state of the store. It needs a quorum, but not the archive.
func (r Reader) Status(ctx context.Context) (st record.Status, err error) {
	defer func() { err = state.Unavailable(err) }()
	marks, err := r.Settings.Refresh(ctx)
	if err != nil {
		return st, err
	}
	s := marks.Settings
	st = record.Status{
		Namespace: r.Settings.process.Namespace, Identity: s.Identity, Format: s.Format,
		TenantRule: s.TenantRule, Encrypted: s.Encrypted, Distrusted: append([]record.Distrust{}, s.Distrusted...),
		Scopings: append([]record.Scoping{}, s.Scopings...),
		Members:  []record.Member{}, Owners: []record.OwnerInfo{}, Leaders: map[string]record.OwnerInfo{}, Alarms: []string{},
	}
	if err := r.Hot.Cluster.Describe(ctx, marks, &st); err != nil {
		return st, err
	}
	if err := r.Hot.Processes.Describe(ctx, &st); err != nil {
		return st, err
	}
	if st.Processing, st.DeadLetters, err = r.countOpen(ctx, s); err != nil {
		return st, err
	}
	if st.OverShare, err = r.overShare(ctx, st.DBInUse, st.Quota); err != nil {
		return st, err
	}
	if s.Events {
		waiting, err := r.Hot.Events.Count(ctx)
		if err != nil {
			return st, err
		}
		st.Events = &waiting
	}
	if st.Hot, err = r.Hot.Scans.CountFinished(ctx); err != nil || !r.Cold.Keeps() {
		return st, err
	}
	st.Archive = &record.ArchiveStatus{Horizon: int64(marks.Horizon)}
	if err := r.describeArchive(ctx, st.Hot, st.Archive); err != nil {
		st.Archive.Err = err.Error()
	}
	return st, nil
}

func (r Reader) overShare(ctx context.Context, inUse, quota int64) ([]record.Excess, error) {
	usage, err := r.Hot.Figures.Usage(ctx, 0)
	over := []record.Excess{}
	for _, tenant := range slices.Sorted(maps.Keys(usage)) {
		if reason := cmp.Or(usage[tenant].Refused, usage[tenant].Excess(inUse, quota)); reason != "" {
			over = append(over, record.Excess{Tenant: tenant, Reason: reason})
		}
	}
	return over, err
}

// countOpen reads records only in a store of format 1, which has both kinds under one prefix.
func (r Reader) countOpen(ctx context.Context, s *state.Settings) (processing, deadLetters int, err error) {
	if s.Format == codec.FormatVersion {
		running, err := r.Hot.Scans.CountRunning(ctx)
		if err == nil {
			deadLetters, err = r.CountLetters(ctx)
		}
		return int(running), deadLetters, err
	}
	for open, err := range r.Hot.Scans.Open(ctx, nil) {
		switch {
		case err != nil:
			return 0, 0, err
		case open.IsDeadLetter():
			deadLetters++
		default:
			processing++
		}
	}
	return processing, deadLetters, nil
}

func (r Reader) describeArchive(ctx context.Context, finished int64, st *record.ArchiveStatus) error {
	marks, through, err := r.Audit(ctx)
	if st.CopiedThrough = int64(through); err != nil {
		return err
	}
	slowest, err := r.Hot.Processes.SlowestReplica(ctx)
	if err != nil {
		return err
	}
	st.ReplicaBehind, st.ReplicaPassed = int64(max(0, through-slowest)), slowest < marks.Horizon
	uncopied, err := r.Hot.Scans.FirstAfter(ctx, marks.Settings, through, finished)
	if uncopied != nil {
		st.LagSeconds = max(0, r.Now().Sub(uncopied.FinishedAt).Seconds())
	}
	return err
}
