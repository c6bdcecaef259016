package main

import (
	"fmt"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/backend"
	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
)

func (a *app) archiveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move",
		Short: "Copy a lone server's archive to PostgreSQL, while it runs",
		Long: `Copy the data directory's SQLite archive to the database in --archive, while the server runs.
Then restart the server with that --archive: it copies what has come since, and switches.

Until that restart the store stays on SQLite. If the copy is interrupted, run it again and it
goes on. To give the move up, keep the old flags and drop the schema in PostgreSQL.`,
		Example: `  idem archive move --data-dir /var/lib/idem --archive postgres://idem@db/idem`,
	}
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		spec, err := t.spec()
		if err != nil {
			return err
		}
		if err := backend.CheckMove(spec); err != nil {
			return err
		}
		b, err := backend.Attach(cmd.Context(), spec)
		if err != nil {
			return err
		}
		defer b.Close()
		var latest atomic.Pointer[store.MoveProgress]
		notBegun := &store.MoveProgress{}
		latest.Store(notBegun)
		stop := show.Progress(a.err, func() string {
			p := latest.Load()
			return fmt.Sprintf("Copied %d of %d records", p.Copied, p.Total)
		})
		err = b.CopyArchive(cmd.Context(), func(p store.MoveProgress) { latest.Store(&p) })
		stop()
		if err != nil {
			return err
		}
		result := struct {
			Copied int64 `json:"copied"`
			Moved  bool  `json:"moved"`
		}{latest.Load().Copied, latest.Load() == notBegun}
		if result.Moved {
			return report(a, result, "The store has moved to this archive already.")
		}
		return report(a, result,
			fmt.Sprintf("Copied %d records. The store stays on SQLite until you restart its server with this --archive.", result.Copied),
			"That start first copies what has come since, so restart now, or run this again just before.",
			"To take on members too, run `idem cluster certs` and add to that restart:",
			"  --name NAME --peers NAME=https://HOST:2380,OTHER=URL,... --peer-certs DIR --etcd-listen :2379")
	}
	return group("archive", "Move the archive", cmd)
}
