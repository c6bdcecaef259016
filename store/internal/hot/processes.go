package hot

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/lease"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// Processes reads what the running processes say about themselves. Each such key is on
// its process's lease: see Owner.
type Processes struct{ *conn }

// Alive reads the owner keys, and returns a test for whether a lease has one.
func (p Processes) Alive(ctx context.Context) (func(id int64) bool, error) {
	owners := map[string]bool{}
	for kv, err := range p.pages(ctx, p.keys.owners, clientv3.WithKeysOnly()) {
		if err != nil {
			return nil, err
		}
		owners[string(kv.Key)] = true
	}
	return func(id int64) bool { return owners[lease.Key(p.keys.owners, clientv3.LeaseID(id))] }, nil
}

// Describe fills in a status's owners and leaders.
func (p Processes) Describe(ctx context.Context, st *record.Status) error {
	for _, prefix := range []string{p.keys.owners, p.keys.elections} {
		for kv, err := range p.pages(ctx, prefix) {
			if err != nil {
				return err
			}
			info, err := decodeInfo(kv)
			if err != nil {
				return err
			}
			if job, ok := strings.CutPrefix(string(kv.Key), p.keys.elections); ok {
				st.Leaders[job] = info
			} else if !info.Remote {
				st.Owners = append(st.Owners, info)
			}
		}
	}
	return nil
}

// Holder is a process that holds a lease.
type Holder struct {
	record.OwnerInfo
	// Left is about how long its lease lasts unless it is renewed.
	Left time.Duration
}

// Holders returns the processes that hold a lease. One that has died is among them until
// its lease has run out.
func (p Processes) Holders(ctx context.Context) (holders []Holder, err error) {
	for kv, err := range p.pages(ctx, p.keys.owners) {
		if err != nil {
			return nil, err
		}
		info, err := decodeInfo(kv)
		if err != nil {
			return nil, err
		}
		if info.Remote {
			continue
		}
		left, err := lease.Left(ctx, p.client, clientv3.LeaseID(kv.Lease))
		if err != nil {
			return nil, err
		}
		holders = append(holders, Holder{info, left})
	}
	return holders, nil
}

func decodeInfo(kv *mvccpb.KeyValue) (record.OwnerInfo, error) {
	info := record.OwnerInfo{Lease: fmt.Sprintf("%016x", kv.Lease)}
	if err := json.Unmarshal(kv.Value, &info); err != nil {
		return info, fmt.Errorf("%w: %q: %w", record.ErrFormat, kv.Key, err)
	}
	return info, nil
}

// SlowestReplica is how far every replica that is in use has come.
func (p Processes) SlowestReplica(ctx context.Context) (state.Position, error) {
	slowest := state.Position(math.MaxInt64)
	for kv, err := range p.pages(ctx, p.keys.readers) {
		if err != nil {
			return 0, err
		}
		through, err := decodeNumber[state.Position](kv)
		if err != nil {
			return 0, err
		}
		slowest = min(slowest, through)
	}
	return slowest, nil
}

// Elected reports whether some process has a job.
func (p Processes) Elected(ctx context.Context, job string) (bool, error) {
	resp, err := p.txn(ctx, nil, txn.Get(p.keys.elections+job))
	return err == nil && first(resp.Responses[0]) != nil, err
}
