package embedded

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"

	"github.com/idem/idem/store/record"
)

// ErrDamagedFiles means that etcd's files in a data directory are unreadable or incomplete.
var ErrDamagedFiles = errors.New("etcd's files are damaged")

// checkLog refuses a directory whose log can't be read, or ends before what the database has
// applied. etcd would end the process for the first. For the second, it would number new writes
// from the log's end and skip each as applied already, so it would never become ready.
func checkLog(cfg Config) error {
	dir := filepath.Join(cfg.Dir, etcdDir)
	applied, err := appliedIndex(datadir.ToBackendFileName(dir))
	var logged uint64
	if err == nil && HasData(cfg.Dir) {
		logged, err = lastLoggedIndex(datadir.ToWALDir(dir))
	}
	if _, unreachable := errors.AsType[*fs.PathError](err); unreachable {
		return err // A lack of rights or a failing disk is no reason to give the data up.
	}
	if err == nil && logged < applied {
		err = fmt.Errorf("the log ends at entry %d, and the database has applied entry %d", logged, applied)
	}
	if err == nil {
		return nil
	}
	remedy := record.ReplaceEtcdData
	if cfg.clustered() {
		remedy = record.RejoinMember
	}
	return fmt.Errorf("%w in %q (%w): %w", ErrDamagedFiles, dir, err, remedy)
}

// appliedIndex is 0 for a database that is missing or new.
func appliedIndex(path string) (index uint64, err error) {
	err = viewDatabase(path, func(tx *bbolt.Tx) {
		if meta := tx.Bucket(schema.Meta.Name()); meta != nil {
			if value := meta.Get(schema.MetaConsistentIndexKeyName); len(value) == 8 {
				index = binary.BigEndian.Uint64(value)
			}
		}
	})
	return index, err
}

// viewDatabase reads a stopped member's database, unless that is missing or new.
func viewDatabase(path string, read func(*bbolt.Tx)) (err error) {
	// bbolt panics on a damaged page, and a file that was cut short faults where it is mapped.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the database: %v", value)
		}
	}()
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: maxHandOver})
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	if err != nil {
		return fmt.Errorf("the database: %w", err)
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		read(tx)
		return nil
	})
}

// lastLoggedIndex reads the log as etcd will, from its last snapshot on. A torn last write, as a
// crash leaves it, is no error.
func lastLoggedIndex(dir string) (uint64, error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return 0, fmt.Errorf("the log: %w", err)
	}
	from := &walpb.Snapshot{}
	if len(snapshots) > 0 {
		from = snapshots[len(snapshots)-1]
	}
	log, err := wal.OpenForRead(zap.NewNop(), dir, from)
	if err != nil {
		return 0, fmt.Errorf("the log: %w", err)
	}
	defer log.Close()
	_, _, entries, err := log.ReadAll()
	if err != nil {
		return 0, fmt.Errorf("the log: %w", err)
	}
	return from.GetIndex() + uint64(len(entries)), nil
}
