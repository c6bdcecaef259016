package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/backend"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
)

func (a *app) reopenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reopen",
		Short: "Take new keys again after one tier has lost data",
		Long: `After etcd or the archive has lost data, the store refuses new keys. This command accepts the
loss, and says which keys are unprotected: a retry of one may run again. Whatever either tier
still has stays protected. It also gives an archive to a store that had none.`,
		Example: `  idem reopen --data-dir /var/lib/idem --dry-run
  idem reopen --etcd https://etcd-1:2379 --namespace payments --archive postgres://db/idem`,
	}
	var o store.ReopenOptions
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "only say what was lost")
	cmd.Flags().BoolVar(&o.EtcdRestored, "etcd-restored", false, "etcd went back to a snapshot: raise the fences even if the tiers still agree")
	t := a.newTool(cmd, config.GroupMember)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		spec, err := t.spec()
		if err != nil {
			return err
		}
		gap, err := reopen(cmd.Context(), attachToNamedArchive, spec, o)
		if errors.Is(err, embedded.ErrNoData) {
			gap, err = reopenWiped(cmd.Context(), spec, o, err)
		}
		if err != nil {
			return err
		}
		if o.DryRun {
			return report(a, gap, "Dry run: "+gap.String()+". Nothing was changed.")
		}
		return report(a, gap, "The store is open: "+gap.String()+".")
	}
	return cmd
}

// attachToNamedArchive guards against a forgotten --archive. Without it, a store whose
// archive is in PostgreSQL would look like one that has lost its SQLite file.
func attachToNamedArchive(ctx context.Context, spec *config.Store) (*backend.Backend, error) {
	b, err := backend.Attach(ctx, spec)
	if err == nil && b.ArchiveUnknown() {
		b.Close()
		return nil, usagef("the directory has no SQLite archive, so name the store's in --archive: its postgres:// URL, none, or sqlite to start a new file")
	}
	return b, err
}

type opener func(context.Context, *config.Store) (*backend.Backend, error)

func reopen(ctx context.Context, open opener, spec *config.Store, o store.ReopenOptions) (store.Gap, error) {
	b, err := open(ctx, spec)
	if err != nil {
		return store.Gap{}, err
	}
	defer b.Close()
	if err := b.Named(); err != nil {
		return store.Gap{}, err
	}
	if err := b.CheckReopen(ctx); err != nil {
		return store.Gap{}, err
	}
	return store.Reopen(ctx, b.Client, b.Archive, b.Config, o)
}

// reopenWiped reopens a directory that has no etcd data. A mistyped directory looks the
// same, so nothing is written until the archive has shown that there was a store.
func reopenWiped(ctx context.Context, spec *config.Store, o store.ReopenOptions, noData error) (store.Gap, error) {
	scratch, err := os.MkdirTemp("", "idem-reopen-")
	if err != nil {
		return store.Gap{}, err
	}
	defer os.RemoveAll(scratch)
	trial := *spec
	trial.Member = embedded.Config{Dir: scratch, Logger: spec.Member.Logger}
	gap, err := reopen(ctx, backend.Start, &trial, store.ReopenOptions{DryRun: true})
	if errors.Is(err, store.ErrNoStore) {
		return gap, noData
	}
	if err != nil || o.DryRun {
		return gap, err
	}
	return reopen(ctx, backend.Start, spec, o)
}
