package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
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
