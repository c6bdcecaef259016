// Package launch has what packages lone and cluster share: the way from an etcd client and an
// archive to a runner that owns both.
package launch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/internal/closing"
)

// Parts is what has been opened for a store so far.
type Parts struct {
	Client  *clientv3.Client
	Archive store.Archive
	Closers []io.Closer
}

// Abandon closes the parts after a failure, and returns it.
func (p *Parts) Abandon(cause error) error { return errors.Join(cause, closing.All(p.Closers)) }

// Start opens the store and starts a runner, which takes the parts over. After an error they
// are closed.
func (p *Parts) Start(ctx context.Context, cfg store.Config, runner store.RunnerConfig) (*store.Runner, error) {
	runner.Closers = slices.Concat(p.Closers, runner.Closers)
	r, err := p.start(ctx, cfg, runner)
	if err != nil {
		return nil, p.Abandon(err)
	}
	return r, nil
}

func (p *Parts) start(ctx context.Context, cfg store.Config, runner store.RunnerConfig) (*store.Runner, error) {
	// Without Create, Open is a tool's: it neither migrates the archive nor insists on reaching
	// it. So that call only proves that the store exists.
	if !cfg.Create {
		if _, err := store.Open(ctx, p.Client, p.Archive, cfg); err != nil {
			return nil, err
		}
	}
	cfg.Create = true
	s, err := store.Open(ctx, p.Client, p.Archive, cfg)
	if err != nil {
		return nil, err
	}
	// Nothing else shows an operator an empty store, or an old copy of one.
	log := cmp.Or(cfg.Logger, slog.Default()).With("namespace", cmp.Or(cfg.Namespace, store.DefaultNamespace))
	if s.Created() {
		log.Warn("created a new store, which knows no earlier key")
	} else if at, err := s.LastWritten(ctx); err == nil && !at.IsZero() {
		log.Info("opened the store", "last_written", at.Format(time.RFC3339))
	} else {
		log.Info("opened the store", "last_written", "unknown")
	}
	return s.Start(ctx, runner)
}
