package store

import (
	"context"
	"time"
)

// lookupTimeout bounds one read of the archive.
const lookupTimeout = 1500 * time.Millisecond

// archiveError marks a failure as the archive's, not etcd's.
type archiveError struct{ error }

func (e archiveError) Error() string { return "archive: " + e.error.Error() }
func (e archiveError) Unwrap() error { return e.error }

// lookedUp is one id's share of a snapshot of the archive.
type lookedUp struct {
	row           *Row
	copiedThrough int64
}

// snapshot reads from an archive, and fails unless it is this store's.
func (s *Store) snapshot(ctx context.Context, archive Archive, ids []ID, timeout time.Duration) (Progress, []Row, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	p, rows, err := archive.Lookup(ctx, ids)
	if err == nil {
		err = checkArchive(s.meta.Load(), p)
	}
	if err != nil {
		return p, nil, archiveError{err}
	}
	return p, rows, nil
}

func (s *Store) progress(ctx context.Context, archive Archive) (Progress, error) {
	p, _, err := s.snapshot(ctx, archive, nil, lookupTimeout)
	return p, err
}

func (s *Store) lookupIn(archive Archive) func(context.Context, []ID) ([]lookedUp, error) {
	return func(ctx context.Context, ids []ID) ([]lookedUp, error) {
		p, rows, err := s.snapshot(ctx, archive, ids, lookupTimeout)
		if err != nil {
			return nil, err
		}
		byID := make(map[ID]*Row, len(rows))
		for i := range rows {
			byID[rows[i].ID] = &rows[i]
		}
		out := make([]lookedUp, len(ids))
		for i, id := range ids {
			out[i] = lookedUp{row: byID[id], copiedThrough: p.CopiedThrough}
		}
		return out, nil
	}
}

// lookup returns the archived record, or nil and the revision up to which it is
// certain that there is none.
func (s *Store) lookup(ctx context.Context, in *batcher[ID, lookedUp], id ID) (*Record, int64, error) {
	if s.archive == nil {
		return nil, 0, nil
	}
	found, err := in.do(ctx, id, 0, id)
	if err != nil || found.row == nil {
		return nil, found.copiedThrough, err
	}
	r, err := s.fromRow(found.row)
	return r, found.copiedThrough, err
}

func (s *Store) fromRow(row *Row) (*Record, error) {
	if row.Value == nil {
		return &Record{
			ID: row.ID, State: row.State, Fingerprint: row.Fingerprint, Fence: row.Fence, Status: row.Status,
			StartedAt: row.StartedAt.UTC(), FinishedAt: row.FinishedAt.UTC(), ResponseErr: ErrResponseExpired, Archived: true,
		}, nil
	}
	r, err := decodeRecord(row.ID, row.Value)
	if err != nil {
		return nil, err
	}
	r.Archived = true
	r.openResponse(s.cfg.Keys)
	return r, nil
}

// add puts the value of a key under done/ or log/ in the batch.
func (b *Batch) add(keys *layout, key, value []byte) error {
	id, err := keys.idOf(key)
	if err != nil {
		return err
	}
	var at time.Time
	if hasPrefix(key, keys.log) {
		e, err := decodeLog(id, value)
		if err != nil {
			return err
		}
		at = e.At
		b.Logs = append(b.Logs, LogRow{ID: id, Fence: e.Attempt.Fence, Kind: e.Kind, At: e.At, By: e.By, Reason: e.Reason, Value: value})
	} else {
		r, err := decodeRecord(id, value)
		if err != nil {
			return err
		}
		at = r.FinishedAt
		b.Rows = append(b.Rows, Row{
			ID: id, Fingerprint: r.Fingerprint, State: r.State, Status: r.Status, Fence: r.Fence,
			StartedAt: r.StartedAt, FinishedAt: r.FinishedAt, Value: value,
		})
	}
	if at.After(b.At) {
		b.At = at
	}
	return nil
}
