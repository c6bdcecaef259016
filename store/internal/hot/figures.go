package hot

import (
	"context"
	"encoding/json"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
)

// Figures are what processes publish so that others need not count. They can be worked out
// again, so one that can't be read counts as missing.
type Figures struct{ *conn }

// RecoveryJob is the elected job that keeps the census.
const RecoveryJob = "recovery"

// Census returns nil if there is none, or if no process keeps it up to date.
func (f Figures) Census(ctx context.Context) (*state.Census, error) {
	resp, err := f.txn(ctx, nil, txn.Get(f.keys.census), txn.Get(f.keys.elections+RecoveryJob))
	if err != nil {
		return nil, err
	}
	var census state.Census
	if first(resp.Responses[1]) == nil || json.Unmarshal(first(resp.Responses[0]).GetValue(), &census) != nil {
		return nil, nil
	}
	return &census, nil
}

// SaveCensus also takes the notable tenants' dead letters. These figures are on no lease, so
// that a tenant stays refused while a successor counts.
func (f Figures) SaveCensus(ctx context.Context, census *state.Census, usage []state.Usage) error {
	ops := []txn.Op{txn.Delete(f.keys.census), txn.Delete(f.keys.usage + "letters")}
	if census.All.Count > 0 {
		value, err := json.Marshal(census)
		if err != nil {
			return err
		}
		ops = []txn.Op{txn.Put(f.keys.census, value), txn.Put(f.keys.usage+"letters", encodeUsage(usage))}
	}
	_, err := f.txn(ctx, nil, ops...)
	return err
}

func encodeUsage(usage []state.Usage) []byte {
	value, _ := json.Marshal(usage) // Bytes and numbers can't fail.
	return value
}

// Usage sums by tenant all that is published, except on one lease. That may be 0.
func (f Figures) Usage(ctx context.Context, except int64) (map[string]state.Usage, error) {
	sums := map[string]state.Usage{}
	for kv, err := range f.pages(ctx, f.keys.usage) {
		if err != nil {
			return nil, err
		}
		var usage []state.Usage
		if except != 0 && kv.Lease == except || json.Unmarshal(kv.Value, &usage) != nil {
			continue
		}
		for _, u := range usage {
			sums[string(u.Tenant)] = sums[string(u.Tenant)].Plus(u)
		}
	}
	return sums, nil
}

// PublishUsage says what the notable tenants hold through this process.
func (o *Owner) PublishUsage(ctx context.Context, t Term, usage []state.Usage) error {
	return o.publish(ctx, t, o.keys.usage, string(encodeUsage(usage)))
}
