package store

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Restore loads a backup into a namespace that has no store, and says which keys
// are unprotected. The archive may be of any kind, and either new or the backed-up
// store's own, in which case its later records stay protected.
//
// The store does not open until the whole backup has been read and found intact.
// An interrupted restore can be run again.
func Restore(ctx context.Context, client *clientv3.Client, archive Archive, cfg Config, backup io.Reader) (Gap, error) {
	s, err := newStore(client, archive, cfg)
	if err != nil {
		return Gap{}, err
	}
	zip, err := gzip.NewReader(backup)
	if err != nil {
		return Gap{}, badBackup(err)
	}
	in := json.NewDecoder(zip)
	var line backupLine
	if err := in.Decode(&line); err != nil || line.Meta == nil {
		return Gap{}, badBackup(err)
	}
	from := line.Meta
	p, err := s.prepareRestore(ctx, from)
	if err != nil {
		return Gap{}, err
	}
	l := &loader{Store: s, batch: Batch{From: p.CopiedThrough, Through: p.CopiedThrough}}
	if err := l.load(ctx, in); err != nil {
		return Gap{}, err
	}
	gap := Gap{Lost: "etcd", From: from.At, Until: s.now(), Open: true}
	if p.CopiedAt.After(gap.From) {
		gap.From = p.CopiedAt.UTC()
	}
	m := from.meta
	m.Format, m.Archive, m.Base = FormatVersion, p.Identity, s.baseAbove(from.Revision, p.CopiedThrough)
	if archive == nil {
		return gap, s.install(ctx, &m, 0)
	}
	// The archive moves on only now, so a replica that lacks restored rows is behind
	// the horizon and can't pass for complete.
	if err := archive.Append(ctx, Batch{From: p.CopiedThrough, Through: m.Base, At: gap.From}); err != nil {
		return gap, archiveError{err}
	}
	return gap, s.install(ctx, &m, m.Base)
}

func badBackup(cause error) error {
	if cause == nil {
		cause = errors.New("a line is missing or out of place")
	}
	return fmt.Errorf("%w: the file is not an idem backup, or is damaged or cut short: %w", ErrFormat, cause)
}

func (s *Store) prepareRestore(ctx context.Context, from *backupMeta) (p Progress, err error) {
	if err := checkFormat(from.Format); err != nil {
		return p, fmt.Errorf("the backup: %w", err)
	}
	if from.Archive != "" && s.archive == nil {
		return p, fmt.Errorf("%w: the backup has an archive, and archive none would forget its keys: pass --archive", ErrSettings)
	}
	g, err := patiently(ctx, s.readGuards)
	if err != nil {
		return p, err
	}
	if g.meta != nil {
		return p, fmt.Errorf("%w: namespace %q has a store already: restore into a new data directory or namespace", ErrInvalid, s.cfg.Namespace)
	}
	if p, err = s.openArchive(ctx, true); err != nil {
		return p, err
	}
	if p.Store != "" && p.Store != from.Identity {
		return p, fmt.Errorf("%w: the archive belongs to another store than the backup: correct --archive", ErrSettings)
	}
	// Any key without a meta keeps Open from making a new store here meanwhile.
	_, err = s.txn(ctx, nil, clientv3.OpPut(s.keys.doubts, ""))
	return p, unavailable(err)
}

// loader writes a backup's lines to the two tiers, in batches.
type loader struct {
	*Store
	puts      []clientv3.Op
	batch     Batch
	putBytes  int
	batchSize int
}

func (l *loader) load(ctx context.Context, in *json.Decoder) error {
	for {
		var line backupLine
		if err := in.Decode(&line); err != nil {
			return badBackup(err)
		}
		var err error
		switch {
		case line.Key != nil:
			err = l.put(ctx, l.keys.root+line.Key.Name, line.Key.Value)
		case line.Row != nil && l.archive != nil:
			l.batch.Rows, l.batchSize = append(l.batch.Rows, *line.Row), l.batchSize+len(line.Row.Value)
		case line.Log != nil && l.archive != nil:
			l.batch.Logs, l.batchSize = append(l.batch.Logs, *line.Log), l.batchSize+len(line.Log.Value)
		case line.End != nil:
			// gzip checks its sum when the end of the file is read.
			if _, err := in.Token(); !errors.Is(err, io.EOF) {
				return badBackup(err)
			}
			return errors.Join(l.flushPuts(ctx), l.flushBatch(ctx))
		default:
			return badBackup(nil)
		}
		if err == nil && (len(l.batch.Rows)+len(l.batch.Logs) >= maxCopyRows || l.batchSize >= maxCopyBytes) {
			err = l.flushBatch(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (l *loader) put(ctx context.Context, key string, value []byte) error {
	if _, err := l.keys.idOf([]byte(key)); err != nil {
		return badBackup(err)
	}
	if len(l.puts) == maxTxnOps || l.putBytes+len(value) > maxBatchBytes {
		if err := l.flushPuts(ctx); err != nil {
			return err
		}
	}
	l.puts, l.putBytes = append(l.puts, clientv3.OpPut(key, string(value))), l.putBytes+len(key)+len(value)
	return nil
}

func (l *loader) flushPuts(ctx context.Context) error {
	if len(l.puts) == 0 {
		return nil
	}
	resp, err := patiently(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return l.txn(ctx, []clientv3.Cmp{unchanged(l.keys.meta, 0)}, l.puts...)
	})
	if err == nil && !resp.Succeeded {
		err = fmt.Errorf("%w: a store was opened in this namespace during the restore", ErrInvalid)
	}
	l.puts, l.putBytes = nil, 0
	return err
}

func (l *loader) flushBatch(ctx context.Context) error {
	if len(l.batch.Rows)+len(l.batch.Logs) == 0 {
		return nil
	}
	if err := l.archive.Append(ctx, l.batch); err != nil {
		return archiveError{err}
	}
	l.batch.Rows, l.batch.Logs, l.batchSize = nil, nil, 0
	return nil
}
