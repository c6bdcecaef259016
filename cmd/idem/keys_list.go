package main

import (
	"cmp"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// scopeFlags select records by tenant, endpoint and label. Unlike serve's --tenant, they
// have no variables.
func scopeFlags(cmd *cobra.Command, f *store.Filter) {
	cmd.Flags().Var(config.Text(&f.Tenant, "TENANT"), "tenant", "only this tenant, as a listing shows it")
	cmd.Flags().Var(config.Text(&f.Endpoint, "ENDPOINT"), "endpoint", "only this endpoint, such as 'POST /v1/charges'")
	cmd.Flags().Var(config.Label(&f.Label), "label", "only those with this label, such as order=1042")
}

func filterFlags(cmd *cobra.Command, f *store.Filter) {
	scopeFlags(cmd, f)
	cmd.Flags().Var(config.Moment(&f.Since), "since", "only those started at or after this: a time ago (2h, 7d), a day in UTC, or RFC 3339")
	cmd.Flags().Var(config.Moment(&f.Until), "until", "only those started before this")
	cmd.Flags().Var(config.Count(&f.Limit, 0), "limit", "at most this many (default all)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !f.Until.IsZero() && !f.Since.Before(f.Until) {
			return usagef("--since (%s) must be before --until (%s)", show.Time(f.Since), show.Time(f.Until))
		}
		return nil
	}
}

func stateFlag(cmd *cobra.Command, state *store.State) {
	cmd.Flags().Var(config.State(state), "state", "only processing, in-doubt, completed, failed or cancelled")
	complete(cmd, "state", "processing", "in-doubt", "completed", "failed", "cancelled")
}

// listFlags are the filters of list and export.
func listFlags(cmd *cobra.Command, f *store.Filter) {
	stateFlag(cmd, &f.State)
	cmd.Flags().BoolVar(&f.OpenOnly, "open", false, "only running attempts and dead letters that can still be settled")
	filterFlags(cmd, f)
}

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

func (a *app) watchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Print each transition as it happens",
		Long:  "Print each transition as it happens, until interrupted. With -o json, each is one line of JSON.",
		Example: `  idem keys watch
  idem keys watch --state in-doubt -o json`,
	}
	var filter store.Filter
	stateFlag(cmd, &filter.State)
	scopeFlags(cmd, &filter)
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			events, err := s.Watch(cmd.Context())
			if err != nil {
				return err
			}
			fmt.Fprintln(a.err, "Watching. Press Ctrl-C to stop.")
			return a.printEvents(events, filter)
		})
	}
	return cmd
}

func (a *app) printEvents(events iter.Seq2[store.Event, error], f store.Filter) error {
	// Rows can't be held back to measure them, so the heading has the usual widths.
	table := show.NewTable(a.out, fmt.Sprintf("%-64s", "ID"), fmt.Sprintf("%-20s", "AT"), "STATE     ", "STATUS", "KEY", "TENANT", "ENDPOINT", "LABELS")
	scope := store.Filter{Tenant: f.Tenant, Endpoint: f.Endpoint, Label: f.Label}
	for event, err := range events {
		if err != nil {
			return err
		}
		r, view := &event.Record, protocol.RecordOf(&event.Record)
		if event.Freed {
			view = protocol.FreedFrom(r)
		}
		if cmp.Or(f.State.String(), view.State) != view.State || !scope.Matches(r) {
			continue
		}
		if a.json() {
			err = show.JSONLine(a.out, view)
		} else {
			row := recordRow(&view)
			row[1] = show.Time(time.Now())
			table.Row(row...)
			err = table.Flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
