package tiers

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// keySample is how many records of each tier CheckKeys tries.
const keySample = 100

// CheckKeys returns why this process's encryption keys are not the store's. A store that
// does not name its keys yet, such as one of format 1, is judged by recent responses.
func CheckKeys(ctx context.Context, p *Pair) error {
	s := p.Settings.Current()
	if err := p.Settings.MayStoreResponses(s); err != nil || !s.Encrypted || len(s.Keys) > 0 {
		return err
	}
	var locked error
	for _, tier := range []iter.Seq2[*state.Record, error]{p.Hot.Scans.Finished(ctx, nil), p.Cold.Records(ctx, cold.RowQuery{WithValue: true})} {
		tried := 0
		for r, err := range tier {
			if tried++; tried > keySample || errors.Is(err, record.ErrFormat) {
				break
			}
			switch {
			case err != nil:
				return state.Unavailable(err)
			case errors.Is(r.ResponseErr, record.ErrNoKey):
				locked = r.ResponseErr
			case r.Response != nil && r.Stored[0] == state.ResponseSealed:
				return nil
			}
		}
	}
	if locked != nil {
		return fmt.Errorf("%w: %w: %w", record.ErrSettings, locked, record.PassKeys)
	}
	return nil
}

// Begin raises the store's retention to this process's, and its fences to the clock. A
// full etcd refuses that, but can still replay. The process then starts all the same, and
// takes no new keys until Monitor.Check has made up for it.
func Begin(ctx context.Context, p *Pair, retention time.Duration, more ...func(*state.Settings)) error {
	begin := func(ctx context.Context) error {
		return p.Settings.edit(ctx, func(s *state.Settings, now state.Position) {
			s.Retention = max(s.Retention, retention)
			s.RaiseFences(now, p.Now())
			for _, edit := range more {
				edit(s)
			}
		})
	}
	return retry.Until(ctx, func(ctx context.Context) error {
		if err := begin(ctx); !errors.Is(err, state.ErrFull) {
			return err
		}
		p.Settings.owed.Store(&begin)
		return nil
	})
}

// declareKeys makes a process's encrypting key the store's newest, unless it has been used
// before. A process that the store refuses changes nothing.
func declareKeys(s *state.Settings, p state.Process) {
	if len(p.Keys) == 0 || p.MayStoreResponses(s) != nil {
		return
	}
	if s.Encrypted = true; !slices.Contains(s.Keys, p.Keys[0]) {
		s.Keys = append(slices.Clip(s.Keys), p.Keys[0])
	}
}
