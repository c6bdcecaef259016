package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Status is the state of a store, for operators.
type Status struct {
	Namespace  string     `json:"namespace"`
	Identity   string     `json:"identity"`
	Format     int        `json:"format"`
	TenantRule string     `json:"tenant_rule"`
	Encrypted  bool       `json:"encrypted"`
	Distrusted []Distrust `json:"distrusted"`

	Members []Member `json:"members"`
	// Owners are the running processes, and Leaders the one that has each job.
	Owners  []OwnerInfo          `json:"owners"`
	Leaders map[string]OwnerInfo `json:"leaders"`

	// The version and sizes are those of the member that answered. They are zero
	// if the etcd user may not read them.
	EtcdVersion string   `json:"etcd_version"`
	Revision    int64    `json:"revision"`
	DBSize      int64    `json:"db_size"`
	DBInUse     int64    `json:"db_in_use"`
	Quota       int64    `json:"quota"`
	Alarms      []string `json:"alarms"`
	// Compacted tells whether etcd has ever compacted. If it never does, it fills up.
	Compacted bool `json:"compacted"`

	Processing  int `json:"processing"`
	DeadLetters int `json:"dead_letters"`
	// Hot counts the finished records in etcd.
	Hot int64 `json:"hot"`
	// Archive is nil for archive none.
	Archive *ArchiveStatus `json:"archive"`
}

// Member is one member of etcd.
type Member struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	PeerURLs []string `json:"peer_urls"`
	Leader   bool     `json:"leader"`
	Learner  bool     `json:"learner"`
}

// ArchiveStatus says how far the archive has come.
type ArchiveStatus struct {
	CopiedThrough int64 `json:"copied_through"`
	Horizon       int64 `json:"horizon"`
	// LagSeconds is the age of the oldest record that it lacks, from a sample of
	// etcd's records if there are many.
	LagSeconds float64 `json:"lag_seconds"`
	// Err says why the archive can't be used. It is empty if it can.
	Err string `json:"error,omitempty"`
}

// Status reads the state of the store. It needs a quorum, but not the archive.
func (s *Store) Status(ctx context.Context) (Status, error) {
	g, err := s.refresh(ctx)
	if err != nil {
		return Status{}, unavailable(err)
	}
	st := Status{
		Namespace: s.cfg.Namespace, Identity: g.meta.Identity, Format: g.meta.Format,
		TenantRule: g.meta.TenantRule, Encrypted: g.meta.Encrypted, Revision: g.revision,
		Distrusted: append([]Distrust{}, g.meta.Distrusted...),
		Members:    []Member{}, Owners: []OwnerInfo{}, Leaders: map[string]OwnerInfo{}, Alarms: []string{},
	}
	for _, read := range []func(context.Context, *Status) error{s.etcdStatus, s.ownerStatus, s.recordStatus} {
		if err := read(ctx, &st); err != nil {
			return st, unavailable(err)
		}
	}
	if s.archive != nil {
		st.Archive = &ArchiveStatus{Horizon: g.horizon}
		if err := s.archiveStatus(ctx, st.Hot, st.Archive); err != nil {
			st.Archive.Err = err.Error()
		}
	}
	return st, nil
}

func (s *Store) etcdStatus(ctx context.Context, st *Status) error {
	status, err := s.memberStatus(ctx)
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		status = &clientv3.StatusResponse{}
	} else if err != nil {
		return err
	}
	st.EtcdVersion, st.DBSize, st.DBInUse, st.Quota = status.Version, status.DbSize, status.DbSizeInUse, status.DbSizeQuota
	st.Alarms = append(st.Alarms, status.Errors...)
	_, err = s.get(ctx, s.keys.meta, clientv3.WithRev(1))
	st.Compacted = errors.Is(err, rpctypes.ErrCompacted)

	ctx, cancel := call(ctx, callTimeout)
	defer cancel()
	list, err := s.client.MemberList(ctx)
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return nil
	} else if err != nil {
		return err
	}
	for _, m := range list.Members {
		st.Members = append(st.Members, Member{
			ID: fmt.Sprintf("%x", m.ID), Name: m.Name, PeerURLs: m.PeerURLs, Leader: m.ID == status.Leader, Learner: m.IsLearner,
		})
	}
	return nil
}

func (s *Store) ownerStatus(ctx context.Context, st *Status) error {
	for _, prefix := range []string{s.keys.owners, s.keys.elections} {
		for kv, err := range s.pages(ctx, prefix) {
			if err != nil {
				return err
			}
			info := OwnerInfo{Lease: fmt.Sprintf("%016x", kv.Lease)}
			if err := json.Unmarshal(kv.Value, &info); err != nil {
				return fmt.Errorf("%w: %q: %w", ErrFormat, kv.Key, err)
			}
			if job, ok := strings.CutPrefix(string(kv.Key), s.keys.elections); ok {
				st.Leaders[job] = info
			} else if !info.Remote {
				st.Owners = append(st.Owners, info)
			}
		}
	}
	return nil
}

func (s *Store) recordStatus(ctx context.Context, st *Status) (err error) {
	if st.Processing, st.DeadLetters, err = s.countOpen(ctx); err != nil {
		return err
	}
	st.Hot, err = s.count(ctx, s.keys.done)
	return err
}

func (s *Store) countOpen(ctx context.Context) (processing, deadLetters int, err error) {
	for record, err := range s.openRecords(ctx) {
		switch {
		case err != nil:
			return 0, 0, err
		case record.State == InDoubt:
			deadLetters++
		default:
			processing++
		}
	}
	return processing, deadLetters, nil
}

func (s *Store) archiveStatus(ctx context.Context, hot int64, st *ArchiveStatus) error {
	g, p, err := s.audit(ctx)
	if st.CopiedThrough = p.CopiedThrough; err != nil {
		return err
	}
	// Ids are hashes, so those with a given prefix are a fair sample.
	sample := s.keys.done
	for ; hot > sliceSize; hot /= int64(len(hexDigits)) {
		sample += "0"
	}
	var lag time.Duration
	for record, err := range s.records(s.pages(ctx, sample, clientv3.WithMinModRev(max(0, p.CopiedThrough+1-g.meta.Base)))) {
		if err != nil {
			return err
		}
		lag = max(lag, s.now().Sub(record.FinishedAt))
	}
	st.LagSeconds = lag.Seconds()
	return nil
}
