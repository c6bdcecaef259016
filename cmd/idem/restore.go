package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/backend"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
)

func (a *app) restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE...",
		Short: "Load a backup into a new data directory or namespace",
		Long: `Load a backup where there is no store, on any kind of etcd and archive, and say which keys are
unprotected: those that the backup is too old to have. FILE may be - for standard input.
Name a full backup and the incremental ones after it, in any order. An interrupted restore can
be run again.`,
		Example: `  idem restore /backups/idem.gz --data-dir /var/lib/idem-new
  idem restore /backups/idem.gz --etcd https://etcd-1:2379 --namespace payments --archive postgres://db/idem`,
	}
	t := a.newTool(cmd, config.GroupMember)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		spec, err := t.spec()
		if err != nil {
			return err
		}
		var backups []io.Reader
		for _, name := range args {
			file, err := a.open(name)
			if err != nil {
				return err
			}
			defer file.Close()
			// Once a restore has begun, the namespace is unusable until one finishes. So the file
			// is checked before the restore begins.
			backup := bufio.NewReader(file)
			if start, _ := backup.Peek(len(gzipMagic)); !bytes.Equal(start, gzipMagic) {
				return fmt.Errorf("%s is not an idem backup, which is a gzip file", name)
			}
			backups = append(backups, backup)
		}
		b, err := attachOrStart(cmd.Context(), spec)
		if err != nil {
			return err
		}
		defer b.Close()
		gap, err := store.Restore(cmd.Context(), b.Client, b.Archive, b.Config, backups[0], backups[1:]...)
		if err != nil {
			return err
		}
		if gap.Damaged > 0 {
			fmt.Fprintf(a.err, "idem: %d values were damaged when the backup was taken: run `idem check`\n", gap.Damaged)
		}
		return report(a, gap, "Restored. Note that "+gap.String()+".")
	}
	return cmd
}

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
