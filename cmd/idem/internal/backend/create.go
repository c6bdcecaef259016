package backend

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
)

// A new store knows no key, so one that is created by mistake runs every retry again. These
// checks keep a server from taking a missing volume or a forgotten setting for a first start.

// CheckDir refuses a server whose directory has no data, unless it may create a store. It
// touches nothing.
func CheckDir(plan *config.Plan) error {
	if plan.MayCreate() || embedded.HasData(plan.Store.Dir) {
		return nil
	}
	return noStore(plan)
}

// CheckNamespace refuses a server whose directory lacks its namespace, unless it may create
// a store and that would be the first. The same holds for a gateway of an embedded cluster.
func (b *Backend) CheckNamespace(ctx context.Context, plan *config.Plan) error {
	where := strconv.Quote(b.spec.Dir)
	if b.spec.Outside() {
		if ours, err := embedded.IsCluster(ctx, b.Client); !ours {
			return err
		}
		where = "the embedded cluster"
	}
	names, err := store.Namespaces(ctx, b.Client)
	switch {
	case err != nil || slices.Contains(names, b.Config.Namespace):
		return err
	case len(names) > 0:
		return fmt.Errorf("%w in namespace %q, but %s has %q: pass that in --namespace, or add a namespace on purpose with `idem init`",
			store.ErrNoStore, b.Config.Namespace, where, names)
	case !plan.MayCreate():
		return noStore(plan)
	}
	return nil
}

func noStore(plan *config.Plan) error {
	return fmt.Errorf("%w in %q, and a server that listens off loopback creates none, since an empty one would run retries again: "+
		"mount its volume or correct --data-dir; if it was lost, run `idem restore` or `idem reopen`; for a first start, run `idem init` with the same store flags",
		store.ErrNoStore, plan.Store.Dir)
}

// Create opens the store, and makes it if there is none.
func (b *Backend) Create(ctx context.Context) (*store.Store, error) {
	cfg := b.Config
	cfg.Create = true
	return store.Open(ctx, b.Client, b.Archive, cfg)
}
