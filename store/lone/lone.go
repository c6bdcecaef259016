// Package lone opens a store that one process has to itself: embedded etcd and a SQLite
// archive in a data directory, laid out as by "idem serve", so that the idem command works on
// it too. Several instances of a service need package cluster instead.
package lone

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive/sqlite"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/internal/launch"
)

// Open starts a runner on the store in dir. The runner's Close or Shutdown closes everything.
// ctx bounds only the start. cfg.Quota is the embedded etcd's.
//
// A new store knows no key, so one that is made by mistake, say because a volume is not
// mounted, runs every retry again. Open therefore fails with store.ErrNoStore unless the store
// exists or cfg.Create is set. Set that for the first start only, or run "idem init". Even
// then it adds no second namespace to a directory.
func Open(ctx context.Context, dir string, cfg store.Config, runner store.RunnerConfig) (*store.Runner, error) {
	cfg.Namespace = cmp.Or(cfg.Namespace, store.DefaultNamespace)
	if err := store.CheckNamespace(cfg.Namespace); err != nil {
		return nil, err
	}
	if dir != "" && !cfg.Create && !embedded.HasData(dir) {
		return nil, noStore(dir)
	}
	member, err := embedded.Start(ctx, embedded.Config{Dir: dir, Quota: cfg.Quota, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	parts := launch.Parts{Client: member.Client(), Closers: []io.Closer{member}}
	switch names, err := store.Namespaces(ctx, parts.Client); {
	case err != nil:
		return nil, parts.Abandon(err)
	case len(names) > 0 && !slices.Contains(names, cfg.Namespace):
		return nil, parts.Abandon(fmt.Errorf("%w in namespace %q, but %q has %q: correct Config.Namespace", store.ErrNoStore, cfg.Namespace, dir, names))
	case len(names) == 0 && !cfg.Create:
		return nil, parts.Abandon(noStore(dir))
	}
	db, err := sqlite.Open(embedded.ArchivePath(dir, cfg.Namespace))
	if err != nil {
		return nil, parts.Abandon(err)
	}
	parts.Archive, parts.Closers = db, append(parts.Closers, db)
	return parts.Start(ctx, cfg, runner)
}

func noStore(dir string) error {
	return fmt.Errorf("%w in %q, and an empty one would run retries again: mount its volume or correct the path; "+
		"if it was lost, restore it; for a first start, set Config.Create", store.ErrNoStore, dir)
}
