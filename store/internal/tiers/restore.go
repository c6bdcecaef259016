package tiers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Restore is store.Restore.
func Restore(ctx context.Context, p *Pair, backups []io.Reader) (record.Gap, error) {
	chain, err := openChain(backups)
	if err != nil {
		return record.Gap{}, err
	}
	from := chain[len(chain)-1]
	progress, err := prepareRestore(ctx, p, from.settings)
	if err != nil {
		return record.Gap{}, err
	}
	l := &loader{Pair: p, batch: cold.Batch{From: progress.CopiedThrough, Through: progress.CopiedThrough}}
	for _, next := range chain {
		// What an earlier backup found in etcd has since been settled, or is in a later one.
		if err := l.load(ctx, next.lines, next == from); err != nil {
			return record.Gap{}, err
		}
	}
	known := from.At
	if progress.CopiedAt.After(known) {
		known = progress.CopiedAt.UTC()
	}
	gap := record.Gap{Lost: "etcd", From: known, Until: p.Now(), Open: true, Damaged: l.damaged}
	if l.stopped && progress.Through() <= from.Position {
		gap = record.Gap{StoppedAt: from.At, Damaged: l.damaged}
	}
	settings := *from.settings
	moveOn(&settings)
	archived, err := p.Cold.Settings(ctx)
	if err != nil {
		return gap, err
	}
	keepScopings(&settings, archived)
	settings.Archive, settings.Base = progress.Identity, baseAbove(p.Now(), settings.FenceAt(from.Position), settings.FenceAt(progress.Through()))
	// The archive moves on only now, so a replica that lacks restored rows is behind
	// the horizon and can't pass for complete.
	if err := p.Cold.Rows().Append(ctx, cold.Batch{From: progress.CopiedThrough, Through: int64(settings.Base), At: known}); err != nil {
		return gap, cold.Failure(err)
	}
	if progress, err = p.Cold.Inspect(ctx, false); err != nil {
		return gap, err
	}
	return gap, install(ctx, p, &settings, progress.Through())
}

func badBackup(cause error) error {
	if cause == nil {
		cause = errors.New("a line is missing or out of place")
	}
	return fmt.Errorf("%w: the file is not an idem backup, or is damaged or cut short: %w", record.ErrFormat, cause)
}

func prepareRestore(ctx context.Context, p *Pair, from *state.Settings) (progress cold.Progress, err error) {
	if from.Archive != "" && !p.Cold.Keeps() {
		return progress, fmt.Errorf("%w: the backup has an archive, and archive none would forget its keys: %w", record.ErrSettings, record.PassArchive)
	}
	marks, err := retry.Patiently(ctx, p.Hot.Marks.Read)
	if err != nil {
		return progress, err
	}
	if marks.Settings != nil {
		return progress, fmt.Errorf("%w: namespace %q has a store already: restore into a new data directory or namespace",
			record.ErrInvalid, p.Settings.process.Namespace)
	}
	if progress, err = p.Cold.Inspect(ctx, true); err != nil {
		return progress, err
	}
	if progress.Store != "" && progress.Store != from.Identity {
		return progress, fmt.Errorf("%w: the archive belongs to another store than the backup: %w", record.ErrSettings, record.PassOwnArchive)
	}
	if err := p.Cold.Migrate(ctx); err != nil {
		return progress, err
	}
	// Any key without settings keeps Open from making a new store here meanwhile.
	return progress, state.Unavailable(p.Hot.Marks.Touch(ctx))
}

// maxLoadBytes bounds one of a restore's transactions in etcd.
const maxLoadBytes = 1 << 20

// loader writes a backup's lines to the two tiers, in batches.
type loader struct {
	*Pair
	pairs                 []hot.Pair
	batch                 cold.Batch
	pairBytes, batchBytes int
	// stopped is that of the latest backup, and damaged the sum over all of them.
	stopped bool
	damaged int
}

func (l *loader) load(ctx context.Context, in *json.Decoder, withEtcd bool) error {
	for {
		var line backupLine
		if err := in.Decode(&line); err != nil {
			return badBackup(err)
		}
		var err error
		switch {
		case line.Key != nil:
			if withEtcd {
				err = l.add(ctx, *line.Key)
			}
		case line.Row != nil:
			l.batch.Rows, l.batchBytes = append(l.batch.Rows, *line.Row), l.batchBytes+len(line.Row.Value)
		case line.Log != nil:
			l.batch.Logs, l.batchBytes = append(l.batch.Logs, *line.Log), l.batchBytes+len(line.Log.Value)
		case line.End != nil:
			// gzip checks its sum when the end of the file is read.
			if _, err := in.Token(); !errors.Is(err, io.EOF) {
				return badBackup(err)
			}
			l.stopped, l.damaged = line.End.Stopped, l.damaged+line.End.Damaged
			return errors.Join(l.flushPairs(ctx), l.flushBatch(ctx))
		default:
			return badBackup(nil)
		}
		if err == nil && (len(l.batch.Rows)+len(l.batch.Logs) >= maxCopyRows || l.batchBytes >= maxCopyBytes) {
			err = l.flushBatch(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (l *loader) add(ctx context.Context, pair hot.Pair) error {
	pair, err := l.Hot.Dump.Current(pair)
	if err != nil {
		return badBackup(err)
	}
	if len(l.pairs) == hot.MaxOps || l.pairBytes+len(pair.Value) > maxLoadBytes {
		if err := l.flushPairs(ctx); err != nil {
			return err
		}
	}
	l.pairs, l.pairBytes = append(l.pairs, pair), l.pairBytes+len(pair.Name)+len(pair.Value)
	return nil
}

func (l *loader) flushPairs(ctx context.Context) error {
	if len(l.pairs) == 0 {
		return nil
	}
	err := retry.Until(ctx, func(ctx context.Context) error { return l.Hot.Dump.Load(ctx, l.pairs) })
	l.pairs, l.pairBytes = nil, 0
	return err
}

func (l *loader) flushBatch(ctx context.Context) error {
	if len(l.batch.Rows)+len(l.batch.Logs) == 0 {
		return nil
	}
	if err := l.batch.MakeCurrent(); err != nil {
		return badBackup(err)
	}
	l.batch.IndexLabels()
	err := l.Cold.Rows().Append(ctx, l.batch)
	l.batch.Rows, l.batch.Logs, l.batchBytes = nil, nil, 0
	return cold.Failure(err)
}
