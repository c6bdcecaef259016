package hot

import (
	"context"
	"encoding/json"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
)

// ReadClocks returns the store's clocks, and the marks of the same instant. Clocks that
// are missing or damaged have only their Version set.
func (m Marks) ReadClocks(ctx context.Context) (clocks state.Clocks, marks state.Marks, err error) {
	resp, err := m.txn(ctx, nil, append(m.keys.markReads(), txn.Get(m.keys.clocks))...)
	if err != nil {
		return clocks, marks, err
	}
	if kv := first(resp.Responses[len(resp.Responses)-1]); kv != nil {
		if json.Unmarshal(kv.Value, &clocks) != nil {
			clocks = state.Clocks{}
		}
		clocks.Version = state.Version(kv.ModRevision)
	}
	marks, err = decodeMarks(resp.Responses, resp.Header.Revision)
	return clocks, marks, err
}

// SaveClocks replaces the clocks if they and the settings are still at their versions, and
// then sets c.Version. Otherwise it returns state.ErrSettingsChanged.
func (m Marks) SaveClocks(ctx context.Context, s *state.Settings, c *state.Clocks) error {
	value, err := json.Marshal(c)
	if err != nil {
		return err
	}
	resp, err := m.txn(ctx, []txn.Cmp{unchanged(m.keys.meta, s.Version), unchanged(m.keys.clocks, c.Version)}, txn.Put(m.keys.clocks, value))
	if err != nil {
		return err
	}
	if !resp.Succeeded {
		return state.ErrSettingsChanged
	}
	c.Version = state.Version(resp.Header.Revision)
	return nil
}
