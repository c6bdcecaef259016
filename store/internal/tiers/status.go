package tiers

import (
	"context"
	"time"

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
	if st.Processing, st.DeadLetters, err = r.CountOpen(ctx); err != nil {
		return st, err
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

// CountOpen counts the open records of the whole store.
func (r Reader) CountOpen(ctx context.Context) (processing, deadLetters int, err error) {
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
	var lag time.Duration
	for uncopied, err := range r.Hot.Scans.SampleAfter(ctx, marks.Settings, through, finished) {
		if err != nil {
			return err
		}
		lag = max(lag, r.Now().Sub(uncopied.FinishedAt))
	}
	st.LagSeconds = lag.Seconds()
	return nil
}
