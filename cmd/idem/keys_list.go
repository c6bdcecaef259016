package main

import (
	"cmp"
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List records: the open ones, then the rest, newest first",
		Long: `List records: the open ones, then the rest, newest first. With -o csv, the columns outcome,
status, body and reason of a dead letter are empty, to be filled in for 'idem keys resolve --from'.`,
		Example: `  idem keys list --label order=1042
  idem keys list --state in-doubt --open -o csv > letters.csv
  idem keys list --tenant acme --since 2h --limit 50 -o json`,
	}
	var filter store.Filter
	listFlags(cmd, &filter)
	t := a.newTool(cmd)
	a.withFormats(cmd, "table for people, json for scripts, or csv for a spreadsheet", "table", "json", "csv")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			found := false
			err := a.list(func(yield func(store.Record, error) bool) {
				for record, err := range s.List(cmd.Context(), filter) {
					if found = true; !yield(record, err) {
						return
					}
				}
			})
			if notes := missedBy(&filter); err == nil && !found && notes != nil {
				fmt.Fprintf(a.err, "No record matches, which does not prove that nothing ran.\n%s\n%s\n", strings.Join(notes, "\n"), missedFreed)
			}
			return err
		})
	}
	return cmd
}

func (a *app) list(records iter.Seq2[store.Record, error]) error {
	switch {
	case a.json():
		return a.listJSON(records)
	case a.csv():
		return a.listSheet(records)
	}
	return a.listTable(records)
}

// listSheet keeps the status that raised a doubt out of the column status. Left there beside
// "executed", it would tell every retry that a payment had failed.
func (a *app) listSheet(records iter.Seq2[store.Record, error]) error {
	sheet := show.NewSheet(a.out, "started_at", "id", "fence", "state", "key", "tenant", "endpoint",
		"outcome", "status", "body", "reason", "step", "doubted_status", "cause", "finished_at")
	for r, err := range records {
		status, doubted := r.Status, 0
		if !r.State.Ran() {
			status, doubted = 0, r.Status
		}
		if err == nil {
			err = sheet.Row(r.Labels, show.Time(r.StartedAt), r.ID.String(), show.Number(r.Fence), r.State.String(), r.Key, r.Tenant, r.Endpoint,
				"", show.Number(status), "", "", r.StuckAt, show.Number(doubted), r.Cause, show.Time(r.FinishedAt))
		}
		if err != nil {
			return err
		}
	}
	return sheet.Flush()
}

func (a *app) listJSON(records iter.Seq2[store.Record, error]) error {
	array := show.Array[protocol.Record]{Out: a.out}
	for record, err := range records {
		if err == nil {
			err = array.Add(protocol.RecordOf(&record))
		}
		if err != nil {
			return err
		}
	}
	return array.Close()
}

func (a *app) listTable(records iter.Seq2[store.Record, error]) error {
	table := show.NewTable(a.out, recordHeading...)
	for record, err := range records {
		if err = cmp.Or(err, table.Err()); err != nil {
			return cmp.Or(table.Flush(), err)
		}
		view := protocol.RecordOf(&record)
		table.Row(recordRow(&view)...)
	}
	return table.Flush()
}
