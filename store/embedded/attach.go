package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/record"
)

const (
	// maxAttach bounds the wait for a directory's etcd to answer.
	maxAttach = 20 * time.Second
	// handOverGrace lets a short command finish before a starting server gets the directory.
	handOverGrace = 500 * time.Millisecond
	attachPoll    = 100 * time.Millisecond
)

// Attachment is a tool's hold on a data directory. While the directory has a server,
// it is that server's client. While it has none, one attachment runs etcd for all of
// them, and gives way when a server starts. Its client stays valid throughout, though
// a write in flight at a change-over may fail.
type Attachment struct {
	cfg    Config
	client *clientv3.Client
	life   context.Context
	stop   context.CancelCauseFunc
	done   chan struct{}
}

// Attach opens a data directory whether or not its server runs. It never creates
// one: a directory with no etcd data is ErrNoData. logger may be nil.
func Attach(ctx context.Context, dir string, logger *slog.Logger) (*Attachment, error) {
	cfg, err := loadSettings(dir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && !HasData(dir) {
		return nil, fmt.Errorf("%w in %q: %w", ErrNoData, dir, record.NameServersDir)
	}
	if err != nil {
		return nil, err
	}
	cfg.Logger = cmp.Or(logger, slog.Default())
	client, err := Dial(dir)
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancelCause(context.Background())
	a := &Attachment{cfg: cfg, client: client, life: life, stop: stop, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		stop(a.standIn(life))
		_ = client.Close() // calls would otherwise wait for an etcd that nobody will start
	}()

	wait, cancel := context.WithTimeout(ctx, maxAttach)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	if _, err := client.MemberList(wait, clientv3.WithSerializable()); err != nil {
		hint := "its server may be stuck"
		if a.Clustered() {
			hint = "a cluster member starts only with a quorum"
		}
		err = cmp.Or(context.Cause(life), ctx.Err(), fmt.Errorf("etcd in %q did not answer (%s): %w", dir, hint, err))
		_ = a.Close() // err has its cause
		return nil, err
	}
	return a, nil
}

// Client returns a client of the directory's etcd. Close closes it.
func (a *Attachment) Client() *clientv3.Client { return a.client }

// Clustered reports whether the directory is that of a cluster member.
func (a *Attachment) Clustered() bool { return a.cfg.clustered() }

// Close stops etcd if this attachment runs it. It returns an error if the attachment
// had to run etcd at some point and could not.
func (a *Attachment) Close() error {
	_ = a.client.Close() // its error is only the cancellation
	a.stop(nil)
	<-a.done
	if err := context.Cause(a.life); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// standIn runs etcd whenever nobody else does or wants to, until ctx ends.
func (a *Attachment) standIn(ctx context.Context) error {
	for {
		served, err := hasServer(a.cfg.Dir)
		if err == nil && !served {
			err = a.borrow(ctx)
		}
		if err != nil {
			return err
		}
		if err := sleep(ctx, attachPoll); err != nil {
			return err
		}
	}
}

// borrow runs etcd, if it can get the lock, until a server wants it or ctx ends.
func (a *Attachment) borrow(ctx context.Context) error {
	cfg, err := a.cfg.withDefaults()
	if err != nil {
		return err
	}
	lock := flock.New(filepath.Join(cfg.Dir, etcdLock))
	if locked, err := lock.TryLock(); !locked {
		return err
	}
	if !HasData(cfg.Dir) {
		return errors.Join(fmt.Errorf("%w in %q any more", ErrNoData, cfg.Dir), lock.Close())
	}
	loan, end := context.WithCancel(ctx)
	defer end()
	go func() {
		defer end()
		for sleep(loan, attachPoll) == nil {
			if served, err := hasServer(cfg.Dir); served || err != nil {
				_ = sleep(loan, handOverGrace)
				return
			}
		}
	}()
	m, err := run(loan, cfg, defaultUpkeep, lock)
	if err != nil {
		if loan.Err() != nil {
			return nil
		}
		return err
	}
	select {
	case <-loan.Done():
	case <-m.Done():
	}
	return errors.Join(m.Err(), m.Close())
}
