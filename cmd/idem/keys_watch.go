package main

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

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
