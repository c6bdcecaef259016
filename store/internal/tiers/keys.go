package tiers

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/idem/idem/store/internal/codec"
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

// Rekey gives a running process other encryption keys, and makes one more edit of the settings
// in the same write. It needs etcd only if the settings change. After an error the process has
// the keys that it had. Calls must not overlap.
func Rekey(ctx context.Context, p *Pair, keys *codec.Keyring, also func(*state.Settings)) error {
	a, next := p.Settings, state.Process{Keys: codec.KeyIDs(keys)}
	var refusal error
	declare := func(s *state.Settings) {
		if refusal = next.MayStoreResponses(s); refusal == nil {
			declareKeys(s, next)
			also(s)
		}
	}
	known := a.Current()
	wanted := *known
	if declare(&wanted); !reflect.DeepEqual(&wanted, known) {
		// A process that lacks the store's newest key refuses new keys. So it counts as having
		// both sets while the store learns of one, and goes on encrypting with the old.
		before := a.keys.Load()
		a.keys.Store(new(slices.Concat(*before, next.Keys)))
		if err := retry.Until(ctx, func(ctx context.Context) error { return a.Edit(ctx, declare) }); err != nil || refusal != nil {
			a.keys.Store(before)
			if err != nil {
				return state.Unavailable(err)
			}
		}
	}
	if refusal == nil {
		p.Responses.Rekey(keys)
		a.keys.Store(&next.Keys)
	}
	return refusal
}
