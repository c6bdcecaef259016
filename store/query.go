package store

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/idem/idem/store/record"
)

// Records only move from open/ to done/ to the archive, so every query reads in
// that order and can't miss one in between.

// Get returns a record from either tier, or ErrNotFound.
func (s *Store) Get(ctx context.Context, id ID) (Record, error) {
	record, err := s.read(ctx, id)
	if record == nil && err == nil {
		record, _, err = s.lookup(ctx, &s.primary, id)
	}
	if record == nil && err == nil {
		err = s.confirmAbsence(ctx)
	}
	switch {
	case err != nil:
		return Record{}, unavailable(err)
	case record == nil:
		return Record{}, fmt.Errorf("record %s: %w", id, ErrNotFound)
	}
	return *record, nil
}

// confirmAbsence keeps a tier that has lost data from passing for "not found".
func (s *Store) confirmAbsence(ctx context.Context) error {
	_, _, err := s.audit(ctx)
	return err
}

// Find returns the records of every scope that used a key, oldest first.
func (s *Store) Find(ctx context.Context, key string) ([]Record, error) {
	prefix, found := record.KeyPrefix(key), map[ID]Record{}
	keep := func(r *Record) {
		// A receipt has no key to compare, and is taken on its 64-bit prefix.
		if old, ok := found[r.ID]; (r.Key == key || r.Key == "") && (!ok || !old.Finished()) {
			found[r.ID] = *r
		}
	}
	for _, tier := range []string{s.keys.open, s.keys.done} {
		for record, err := range s.records(s.pages(ctx, tier+hex.EncodeToString(prefix))) {
			if err != nil {
				return nil, unavailable(err)
			}
			keep(record)
		}
	}
	for record, err := range s.archived(ctx, RowQuery{Prefix: prefix}) {
		if err != nil {
			return nil, unavailable(err)
		}
		keep(record)
	}
	if len(found) == 0 {
		return nil, unavailable(s.confirmAbsence(ctx))
	}
	return slices.SortedFunc(maps.Values(found), func(a, b Record) int { return cmp.Compare(a.Fence, b.Fence) }), nil
}

// Log returns the verdicts and conflicts of a record, oldest first. They outlive
// a record whose key was freed.
func (s *Store) Log(ctx context.Context, id ID) ([]LogEntry, error) { return s.logs(ctx, id[:]) }

// FindLog is Log for every scope that used a key.
func (s *Store) FindLog(ctx context.Context, key string) ([]LogEntry, error) {
	return s.logs(ctx, record.KeyPrefix(key))
}

func (s *Store) logs(ctx context.Context, prefix []byte) ([]LogEntry, error) {
	found := map[string]LogEntry{}
	keep := func(e LogEntry) {
		if key := s.keys.logKey(&e); found[key].Kind == "" {
			e.Attempt.openResponse(s.cfg.Keys)
			found[key] = e
		}
	}
	for kv, err := range s.pages(ctx, s.keys.log+hex.EncodeToString(prefix)) {
		if err != nil {
			return nil, unavailable(err)
		}
		id, err := s.keys.idOf(kv.Key)
		if err != nil {
			return nil, err
		}
		e, err := decodeLog(id, kv.Value)
		if err != nil {
			return nil, err
		}
		keep(e)
	}
	if s.archive != nil {
		for row, err := range s.archive.Logs(ctx, prefix) {
			if err != nil {
				return nil, unavailable(archiveError{err})
			}
			e := LogEntry{Kind: row.Kind, At: row.At.UTC(), By: row.By, Reason: row.Reason, Attempt: Record{ID: row.ID, Fence: row.Fence}}
			if row.Value != nil {
				if e, err = decodeLog(row.ID, row.Value); err != nil {
					return nil, err
				}
			}
			keep(e)
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b LogEntry) int {
		return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Attempt.Fence, b.Attempt.Fence))
	}), nil
}
