package audit

import (
	"context"
	"errors"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// Export calls add for each record that the filter selects, and then for each verdict. The
// filter's Limit counts both.
func Export(ctx context.Context, s *store.Store, f store.Filter, add func(*Line) error) error {
	lines := 0
	// A record can get a label after a verdict, or from it. So the verdicts of a label are those
	// of its records, and not only those whose attempts had it.
	labelled, anyLabel := map[store.ID]bool{}, f
	anyLabel.Label = store.Label{}
	for r, err := range s.List(ctx, f) {
		if err != nil {
			return err
		}
		if f.Label.Name != "" {
			labelled[r.ID] = true
		}
		err = add(&Line{Type: Record, Summary: protocol.SummaryOf(&r), Cause: r.Cause, Damaged: errors.Is(r.ResponseErr, store.ErrDamaged)})
		if lines++; err != nil || lines == f.Limit {
			return err
		}
	}
	for e, err := range s.Verdicts(ctx, anyLabel) {
		if err != nil {
			return err
		}
		if f.Label.Name != "" && !labelled[e.Attempt.ID] && e.Attempt.Labels[f.Label.Name] != f.Label.Value {
			continue
		}
		line, open, err := verdictLine(ctx, s, &e)
		if err != nil {
			return err
		}
		if f.OpenOnly && !open || f.State != 0 && f.State.String() != line.State {
			continue
		}
		err = add(line)
		if lines++; err != nil || lines == f.Limit {
			return err
		}
	}
	return nil
}

// verdictLine also reports whether the key's record is open.
func verdictLine(ctx context.Context, s *store.Store, e *store.LogEntry) (line *Line, open bool, err error) {
	line = &Line{
		Type: Verdict, Summary: protocol.SummaryOf(&e.Attempt), Cause: e.Attempt.Cause,
		Kind: e.Kind, At: e.At.UTC(), By: e.By, Authenticated: e.Authenticated, Reason: e.Reason,
	}
	now, err := s.Get(ctx, e.Attempt.ID)
	line.State, line.Status = now.State.String(), now.Status
	switch {
	case errors.Is(err, store.ErrNotFound):
		line.State = protocol.StateFree
	case errors.Is(err, store.ErrDamaged):
		line.Damaged = true
	default:
		return line, !now.Finished(), err
	}
	return line, false, nil
}
