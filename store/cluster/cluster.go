// Package cluster opens a store that several processes share: an etcd cluster that someone
// else runs, and an archive in PostgreSQL. It links neither etcd's server nor SQLite.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive/postgres"
	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/internal/launch"
)

// Open starts a runner on the store in cfg.Namespace, whose archive is in the database at the
// postgres:// URL archive. The runner's Close or Shutdown closes everything. ctx bounds only
// the start.
//
// The namespace has no default, since two services that took it would share their keys. A
// mistyped one would be a new store, which runs every retry again, so Open fails with
// store.ErrNoStore unless the store exists or cfg.Create is set. Set that for the first start
// only, or run "idem init".
func Open(ctx context.Context, etcd dial.Config, archive string, cfg store.Config, runner store.RunnerConfig) (*store.Runner, error) {
	switch {
	case cfg.Namespace == "":
		return nil, fmt.Errorf("%w: set Config.Namespace to a name of this service's own, since others may share the etcd", store.ErrInvalid)
	case archive == "":
		// The driver would take that for its default server.
		return nil, fmt.Errorf("%w: the archive's URL is empty: give a postgres:// URL", store.ErrInvalid)
	}
	if err := store.CheckNamespace(cfg.Namespace); err != nil {
		return nil, err
	}
	db, err := postgres.Open(archive, cfg.Namespace)
	if err != nil {
		return nil, err
	}
	parts := launch.Parts{Archive: db, Closers: []io.Closer{db}}
	etcd.Logger = cmp.Or(etcd.Logger, cfg.Logger)
	if parts.Client, err = dial.Dial(ctx, etcd); err != nil {
		return nil, parts.Abandon(err)
	}
	parts.Closers = append(parts.Closers, parts.Client)
	r, err := parts.Start(ctx, cfg, runner)
	if errors.Is(err, store.ErrNoStore) {
		err = fmt.Errorf("%w, and an empty one would run retries again: correct Config.Namespace or the endpoints; for a first start, set Config.Create", err)
	}
	return r, err
}
