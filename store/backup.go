package store

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"io"
	"time"
)

// BackupInfo describes a backup.
type BackupInfo struct {
	// At is when it began. It has every key that was claimed before then.
	At time.Time `json:"at"`
	// A record that moved between tiers meanwhile is counted in each.
	Open     int `json:"open"`
	Hot      int `json:"hot"`
	Archived int `json:"archived"`
	Logs     int `json:"logs"`
}

// backupLine is one line of a backup, which is JSON Lines in gzip. Exactly one
// field is set. The first line has Meta and the last has End.
type backupLine struct {
	Meta *backupMeta `json:"meta,omitempty"`
	Key  *backupKey  `json:"key,omitempty"`
	Row  *Row        `json:"row,omitempty"`
	Log  *LogRow     `json:"log,omitempty"`
	End  *BackupInfo `json:"end,omitempty"`
}

type backupMeta struct {
	meta
	At time.Time `json:"at"`
	// Revision, with the base, is etcd's when the backup began.
	Revision int64 `json:"revision"`
}

// backupKey is a key of etcd, named without the namespace's prefix.
type backupKey struct {
	Name  string `json:"name"`
	Value []byte `json:"value"`
}

// Backup writes both tiers of a store, which may be running, to w. Encrypted
// responses stay encrypted.
func (s *Store) Backup(ctx context.Context, w io.Writer) (BackupInfo, error) {
	info := BackupInfo{At: s.now()}
	g, _, err := s.audit(ctx)
	if err != nil {
		return info, unavailable(err)
	}
	zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // a valid level
	out := json.NewEncoder(zip)
	if err := out.Encode(backupLine{Meta: &backupMeta{meta: *g.meta, At: info.At, Revision: g.meta.Base + g.revision}}); err != nil {
		return info, err
	}
	// In the order that records move, so that none slips between two reads.
	for _, part := range []func(context.Context, *json.Encoder, *BackupInfo) error{s.backupEtcd, s.backupArchive} {
		if err := part(ctx, out, &info); err != nil {
			return info, err
		}
	}
	if _, _, err := s.audit(ctx); err != nil {
		return info, unavailable(err)
	}
	if err := out.Encode(backupLine{End: &info}); err != nil {
		return info, err
	}
	return info, zip.Close()
}

func (s *Store) backupEtcd(ctx context.Context, out *json.Encoder, info *BackupInfo) error {
	write := func(key string, value []byte, count *int) error {
		*count++
		return out.Encode(backupLine{Key: &backupKey{Name: key[len(s.keys.root):], Value: value}})
	}
	for record, err := range s.openRecords(ctx) {
		if err != nil {
			return unavailable(err)
		}
		// Encoded anew, which writes down a fence that was only etcd's revision.
		if err := write(recordKey(s.keys.open, record.ID), encodeRecord(record), &info.Open); err != nil {
			return err
		}
	}
	for prefix, count := range map[string]*int{s.keys.done: &info.Hot, s.keys.log: &info.Logs} {
		for kv, err := range s.scan(ctx, prefix) {
			if err != nil {
				return unavailable(err)
			}
			if err := write(string(kv.Key), kv.Value, count); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) backupArchive(ctx context.Context, out *json.Encoder, info *BackupInfo) error {
	if s.archive == nil {
		return nil
	}
	for row, err := range s.archive.Rows(ctx, RowQuery{OldestFirst: true}) {
		if err != nil {
			return unavailable(archiveError{err})
		}
		info.Archived++
		if err := out.Encode(backupLine{Row: &row}); err != nil {
			return err
		}
	}
	for row, err := range s.archive.Logs(ctx, nil) {
		if err != nil {
			return unavailable(archiveError{err})
		}
		info.Logs++
		if err := out.Encode(backupLine{Log: &row}); err != nil {
			return err
		}
	}
	return nil
}
