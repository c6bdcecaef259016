package tiers

import (
	"context"
	"reflect"
	"slices"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
)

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
