package tiers

import (
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// An incremental backup has all of etcd's records, and only what the archive has gained
// since an earlier backup. A chain is a full backup and any incremental ones after it.

// bookmark is how far the archive reached when a backup began.
type bookmark struct {
	// Through is the archive's position, and Seq and ID are those of its last row.
	Through state.Position `json:"through"`
	Seq     int64          `json:"seq"`
	ID      record.ID      `json:"id"`
}

func (p *Pair) bookmark(ctx context.Context, through state.Position) (b bookmark, err error) {
	if b.Through = through; !p.Cold.Keeps() {
		return b, nil
	}
	if b.Seq, err = p.Cold.Rows().End(ctx); err == nil {
		b.ID, err = p.idAt(ctx, b.Seq)
	}
	return b, err
}

func (p *Pair) idAt(ctx context.Context, seq int64) (record.ID, error) {
	for row, err := range p.Cold.Rows().Scan(ctx, seq, seq) {
		return row.ID, err
	}
	return record.ID{}, nil
}

// link is a backup whose first line has been read.
type link struct {
	*backupMeta
	lines *json.Decoder
}

func openLink(backup io.Reader) (link, error) {
	zip, err := gzip.NewReader(backup)
	if err != nil {
		return link{}, badBackup(err)
	}
	in := json.NewDecoder(zip)
	var line backupLine
	if err := in.Decode(&line); errors.Is(err, record.ErrFormat) {
		return link{}, fmt.Errorf("the backup: %w", err)
	} else if err != nil || line.Meta == nil {
		return link{}, badBackup(err)
	}
	return link{line.Meta, in}, nil
}

// sameHistory reports whether positions and rows' numbers mean the same in two backups. A
// move, a restore or a reopen begins another history.
func (m *backupMeta) sameHistory(other *backupMeta) bool {
	a, b := m.settings, other.settings
	return m.Reach != nil && other.Reach != nil && a.Format == codec.FormatVersion && b.Format == codec.FormatVersion &&
		a.Identity == b.Identity && a.Archive == b.Archive && a.Base == b.Base
}

// follow makes a backup that is beginning an incremental one after previous.
func (p *Pair) follow(ctx context.Context, next *backupMeta, previous io.Reader) error {
	earlier, err := openLink(previous)
	if err != nil {
		return err
	}
	if next.sameHistory(earlier.backupMeta) && earlier.Reach.Through <= next.Reach.Through {
		// An archive that went back to an older copy of itself has numbered its rows anew.
		id, err := p.idAt(ctx, earlier.Reach.Seq)
		if next.After = earlier.Reach; err != nil || id == earlier.Reach.ID {
			return state.Unavailable(err)
		}
	}
	return fmt.Errorf("%w: the earlier backup is of another store, or from before an upgrade, a move, a restore or a reopen: take a full one", record.ErrInvalid)
}

// openChain puts backups in the order in which they were taken, and checks that they leave no gap.
func openChain(backups []io.Reader) (chain []link, err error) {
	for _, backup := range backups {
		next, err := openLink(backup)
		if err != nil {
			return nil, err
		}
		chain = append(chain, next)
	}
	slices.SortStableFunc(chain, func(a, b link) int {
		return cmp.Or(cmp.Compare(a.Position, b.Position), a.At.Compare(b.At))
	})
	for i, next := range chain {
		follows := func(earlier link) bool {
			return next.After != nil && next.sameHistory(earlier.backupMeta) && *earlier.Reach == *next.After
		}
		taken := next.At.Format(time.RFC3339)
		switch {
		case next.After == nil && i > 0 && !next.sameHistory(chain[0].backupMeta):
			return nil, fmt.Errorf("%w: the backup of %s is not of one chain with the others", record.ErrInvalid, taken)
		case next.After != nil && !slices.ContainsFunc(chain[:i], follows):
			return nil, fmt.Errorf("%w: the backup of %s is incremental, and the one that it follows is missing", record.ErrInvalid, taken)
		}
	}
	return chain, nil
}
