package backend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/sqlconn"
)

// CopyArchive copies the data directory's SQLite archive to the PostgreSQL one that was named.
func (b *Backend) CopyArchive(ctx context.Context, progress func(store.MoveProgress)) error {
	if !b.hasFileToMove() {
		return fmt.Errorf("there is no SQLite archive to move at %q: check --data-dir and --namespace", b.archivePath())
	}
	return b.withMove(progress, func(m store.Move) error { return store.CopyArchive(ctx, b.Client, m, b.Config) })
}

// finishMove is for the directory's server alone. If a tool finished the move, the server would
// be left on the old archive, and refuse new keys.
func (b *Backend) finishMove(ctx context.Context) error {
	if !b.hasFileToMove() {
		return nil
	}
	log := b.Config.Logger
	var first sync.Once
	announce := func(p store.MoveProgress) {
		first.Do(func() {
			log.Info("finishing the archive's move; until that is done, the old flags still work", "records_left", p.Total-p.Copied)
		})
	}
	return b.withMove(announce, func(m store.Move) error {
		moved, err := store.FinishMove(ctx, b.Client, m, b.Config)
		if errors.Is(err, store.ErrDataLoss) {
			return err // The old flags may be what would lose keys.
		} else if err != nil {
			return fmt.Errorf("the archive's move did not finish (start again to go on with it, or with the old flags to stay on SQLite): %w", err)
		}
		if moved {
			log.Warn("the archive has moved to PostgreSQL: take a full backup, and then delete the old file, in which nothing expires or is erased any more",
				"file", b.archivePath())
		}
		return nil
	})
}

// CheckReopen refuses to go on without keys that only the SQLite file has, because the move to
// the named archive is not finished.
func (b *Backend) CheckReopen(ctx context.Context) error {
	if !b.hasFileToMove() {
		return nil
	}
	_, unfinished := b.Open(ctx)
	if !errors.Is(unfinished, record.FinishMove) {
		return nil
	}
	gap, err := store.Reopen(ctx, b.Client, b.Archive, b.Config, store.ReopenOptions{DryRun: true})
	if err == nil && gap.Lost != "etcd" {
		return fmt.Errorf("%w; if %s is beyond repair, take it out of the directory first", unfinished, b.archivePath())
	}
	return err
}

func (b *Backend) hasFileToMove() bool {
	_, err := os.Stat(b.archivePath())
	return sqlconn.IsPostgres(b.spec.Archive) && !errors.Is(err, fs.ErrNotExist)
}

func (b *Backend) withMove(progress func(store.MoveProgress), use func(store.Move) error) error {
	file, err := archive.OpenSQLite(b.archivePath())
	if err != nil {
		return err
	}
	defer file.Close()
	return use(store.Move{From: file, To: b.Archive, Progress: progress})
}

// CheckMove refuses settings that do not describe a move.
func CheckMove(spec *config.Store) error {
	switch {
	case spec.Outside():
		return &config.Error{Where: "--etcd", Err: errors.New("only a data directory has a SQLite archive to move: give --data-dir")}
	case !sqlconn.IsPostgres(spec.Archive):
		return &config.Error{Where: "--archive", Err: errors.New("give the postgres:// URL that the archive is to move to")}
	}
	return nil
}
