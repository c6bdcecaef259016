package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
)

func (a *app) backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write both tiers of a store, running or not, to a file",
		Long: `Write both tiers to one file, which only its owner can read and which appears only once it is
whole. It replaces an earlier backup, and no other file. With -, it goes to standard output.

With --after, it leaves out what the archive held at that earlier backup, so its size follows
the keys since then. A restore then needs both files.`,
		Example: `  idem backup /backups/idem.gz --data-dir /var/lib/idem
  idem backup /backups/idem-tue.gz --after /backups/idem.gz --data-dir /var/lib/idem`,
	}
	var after string
	cmd.Flags().StringVar(&after, "after", "", "write only what is new since the backup in this `FILE`, full or incremental")
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return t.withStore(cmd.Context(), func(s *store.Store) (err error) {
			var info store.BackupInfo
			write := func(w io.Writer) (err error) {
				if info, err = backUp(cmd.Context(), s, w, after, args[0]); err == nil && info.Damaged > 0 {
					fmt.Fprintf(a.err, "idem: the store has %d damaged values: run `idem check`, and back up again\n", info.Damaged)
				}
				return err
			}
			if args[0] == "-" {
				return write(a.out)
			}
			if err := checkReplaceable(args[0]); err != nil {
				return err
			}
			if err := writeAtomically(args[0], write); err != nil {
				return err
			}
			return report(a, info, fmt.Sprintf("Wrote %s as of %s: %d open, %d finished, %d verdicts.",
				args[0], show.Time(info.At), info.Open, info.Finished, info.Logs))
		})
	}
	return cmd
}

// backUp writes a full backup, or one that follows the file named after.
func backUp(ctx context.Context, s *store.Store, w io.Writer, after, target string) (store.BackupInfo, error) {
	if after == "" {
		return s.Backup(ctx, w)
	}
	earlier, err := os.Open(after)
	if err != nil {
		return store.BackupInfo{}, err
	}
	defer earlier.Close()
	needed, _ := earlier.Stat()
	if replaced, err := os.Stat(target); err == nil && os.SameFile(needed, replaced) {
		return store.BackupInfo{}, usagef("%s would replace the backup that it follows: name another file", target)
	}
	return s.BackupAfter(ctx, w, earlier)
}

var gzipMagic = []byte{0x1f, 0x8b}

// checkReplaceable refuses to overwrite a file that is not a backup, such as the archive
// or the key file.
func checkReplaceable(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, usagef("%s is not a file: name the file to write, or - for standard output", path))
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, int64(len(gzipMagic))))
	if err == nil && !bytes.HasPrefix(gzipMagic, start) {
		return usagef("%s exists and is not a backup: name another file", path)
	}
	return err
}

// writeAtomically leaves path as it was unless all of the new content is on disk.
func writeAtomically(path string, write func(io.Writer) error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*") // mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	buffered := bufio.NewWriter(temp)
	if err := cmp.Or(write(buffered), buffered.Flush(), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := os.Rename(temp.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	_ = dir.Sync() // not every system can sync a directory
	return dir.Close()
}
