package main

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// scopeFlags select records by tenant and endpoint. Unlike serve's --tenant, they
// have no variables.
func scopeFlags(cmd *cobra.Command, f *store.Filter) {
	cmd.Flags().Var(config.Text(&f.Tenant, "TENANT"), "tenant", "only this tenant, as a listing shows it")
	cmd.Flags().Var(config.Text(&f.Endpoint, "ENDPOINT"), "endpoint", "only this endpoint, such as 'POST /v1/charges'")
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
	cmd.Flags().Var(config.State(state), "state", "only processing, in-doubt, completed or failed")
	complete(cmd, "state", "processing", "in-doubt", "completed", "failed")
}

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List records: the open ones, then the rest, newest first",
		Example: `  idem keys list --state in-doubt --open
  idem keys list --tenant acme --since 2h --limit 50 -o json`,
	}
	var filter store.Filter
	stateFlag(cmd, &filter.State)
	cmd.Flags().BoolVar(&filter.OpenOnly, "open", false, "only running attempts and dead letters that can still be settled; reads no archive")
	filterFlags(cmd, &filter)
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			if a.json() {
				return a.listJSON(s.List(cmd.Context(), filter))
			}
			return a.listTable(s.List(cmd.Context(), filter))
		})
	}
	return cmd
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
	table := show.NewTable(a.out, fmt.Sprintf("%-64s", "ID"), fmt.Sprintf("%-20s", "AT"), "STATE     ", "STATUS", "KEY", "TENANT", "ENDPOINT")
	for event, err := range events {
		if err != nil {
			return err
		}
		r, view := &event.Record, protocol.RecordOf(&event.Record)
		if event.Freed {
			view = protocol.FreedFrom(r)
		}
		if cmp.Or(f.State.String(), view.State) != view.State || cmp.Or(f.Tenant, r.Tenant) != r.Tenant || cmp.Or(f.Endpoint, r.Endpoint) != r.Endpoint {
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
