// Package backend connects to what a store is made of: etcd, the archive and its
// replica, and the ledgers' databases.
package backend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
)

// Backend holds the arguments of store.Open.
type Backend struct {
	Client *clientv3.Client
	// Archive is nil for archive none.
	Archive store.Archive
	Config  store.Config
	// Member is nil unless Start ran etcd.
	Member *embedded.Member
	// Ledgers are the databases that were given for sqltx.
	Ledgers []*sqltx.Effects[sqltx.Tx]

	spec    config.Store
	closers []io.Closer
	// unnamed tells that a tool was given no archive and found no file of one.
	unnamed bool
}

// Start runs the data directory's etcd, creating it if need be, or dials the
// outside cluster. It finishes a move to the archive that was named.
func Start(ctx context.Context, spec *config.Store) (*Backend, error) {
	b := &Backend{spec: *spec, Config: spec.Config}
	if spec.Outside() {
		return b.finish(b.dial(ctx))
	}
	member, err := embedded.Start(ctx, spec.Member)
	if err != nil {
		return nil, err
	}
	b.Member, b.Client, b.closers = member, member.Client(), []io.Closer{member}
	b.Config.EtcdDir = spec.Member.Dir
	if _, err := b.finish(nil); err != nil {
		return nil, err
	}
	if err := b.finishMove(ctx); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Attach reaches an etcd that exists, whether or not its server runs.
func Attach(ctx context.Context, spec *config.Store) (*Backend, error) {
	b := &Backend{spec: *spec, Config: spec.Config}
	if spec.Outside() {
		return b.finish(b.dial(ctx))
	}
	attachment, err := embedded.Attach(ctx, spec.Member.Dir, spec.Config.Logger)
	if err != nil {
		return nil, err
	}
	b.Client, b.closers = attachment.Client(), []io.Closer{attachment}
	if attachment.Clustered() && spec.Archive == "" {
		b.spec.Archive, b.unnamed = config.ArchiveNone, true
	}
	return b.finish(nil)
}

func (b *Backend) dial(ctx context.Context) (err error) {
	if b.Client, err = dial.Dial(ctx, b.spec.Etcd); err == nil {
		b.closers = append(b.closers, b.Client)
	}
	return err
}

func (b *Backend) finish(err error) (*Backend, error) {
	if err == nil {
		err = errors.Join(b.openArchives(), b.openLedgers())
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Backend) openArchives() (err error) {
	if b.spec.Archive != config.ArchiveNone {
		b.Archive, err = b.openArchive(b.spec.Archive)
	}
	if err == nil && b.spec.ArchiveRead != "" {
		b.Config.Replica, err = b.openArchive(b.spec.ArchiveRead)
	}
	return err
}

func (b *Backend) openArchive(target string) (db *archive.DB, err error) {
	if sqlconn.IsPostgres(target) {
		db, err = archive.OpenPostgres(target, b.Config.Namespace)
	} else {
		db, err = archive.OpenSQLite(b.archivePath())
	}
	if err == nil {
		b.closers = append(b.closers, db)
	}
	return db, err
}

func (b *Backend) archivePath() string {
	return embedded.ArchivePath(b.spec.Dir, b.Config.Namespace)
}

func (b *Backend) openLedgers() error {
	for _, ledger := range b.spec.Ledgers {
		db, err := sqlconn.Open(ledger.Target)
		if err != nil {
			return err
		}
		effects := sqltx.New(db, sqltx.DialectOf(ledger.Target), sqltx.Config{Name: ledger.Name, Logger: b.Config.Logger})
		b.closers, b.Ledgers = append(b.closers, db), append(b.Ledgers, effects)
		b.Config.Reconcilers = append(slices.Clip(b.Config.Reconcilers), effects.Reconciler())
	}
	return nil
}

// Named refuses a cluster member's directory with no archive named, for a command
// that would fix the store's archive.
func (b *Backend) Named() error {
	if b.unnamed {
		return &config.Error{Where: "--archive", Err: errors.New("a cluster member needs it: give a postgres:// URL, or none")}
	}
	return nil
}

// Run starts a runner on the store, which it creates if there is none.
func (b *Backend) Run(ctx context.Context, runner store.RunnerConfig) (*store.Runner, error) {
	s, err := b.Create(ctx)
	if err != nil {
		return nil, err
	}
	return s.Start(ctx, runner)
}

// Drop destroys the namespace in both tiers. It is for a benchmark's.
func (b *Backend) Drop(ctx context.Context) error {
	root := store.Prefix(b.Config.Namespace)
	// In slices, since one delete of every record would stall etcd's other users.
	for slice := range 256 {
		if _, err := b.Client.Delete(ctx, fmt.Sprintf("%sdone/%02x", root, slice), clientv3.WithPrefix()); err != nil {
			return err
		}
	}
	_, err := b.Client.Delete(ctx, root, clientv3.WithPrefix())
	return errors.Join(err, b.DropArchive(ctx))
}

// DropArchive is Drop for the archive alone.
func (b *Backend) DropArchive(ctx context.Context) error {
	if db, ok := b.Archive.(*archive.DB); ok {
		return db.Drop(ctx)
	}
	return nil
}

// ArchiveUnknown reports whether no archive was named and the data directory has none.
func (b *Backend) ArchiveUnknown() bool {
	_, err := os.Stat(b.archivePath())
	return b.spec.Archive == "" && errors.Is(err, fs.ErrNotExist)
}

// Open opens a store that exists. If no archive was named and the data directory has
// none, it tries archive none, which a store that has an archive refuses.
func (b *Backend) Open(ctx context.Context) (*store.Store, error) {
	if !b.ArchiveUnknown() {
		return store.Open(ctx, b.Client, b.Archive, b.Config)
	}
	s, err := store.Open(ctx, b.Client, nil, b.Config)
	if errors.Is(err, store.ErrSettings) {
		err = fmt.Errorf("%w; if its archive was the missing file %s, put that back or run `idem reopen --archive sqlite`", err, b.archivePath())
	}
	return s, err
}

// Close releases everything, etcd last. By then all that matters is on disk, so an
// error is only logged.
func (b *Backend) Close() {
	for _, closer := range slices.Backward(b.closers) {
		if err := closer.Close(); err != nil && !errors.Is(err, context.Canceled) {
			b.Config.Logger.Warn("closing the store", "error", err)
		}
	}
}
