package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/settle"
	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

func (a *app) getCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get KEY-OR-ID",
		Short: "Show whether a key ran, when, and each verdict on it",
		Long: `Show every record of a key, from both tiers, with its log of verdicts. One key can have a
record for each tenant and endpoint. A key that a verdict freed is shown as FREE, with its log.
The exit code is 3 if the key has no record, as a freed one has none.`,
		Example: `  idem keys get order-1042
  idem keys get order-1042 --show-response -o json`,
	}
	withResponse := cmd.Flags().Bool("show-response", false, "also show the stored headers and body")
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			found, err := s.FindKeyOrID(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			views := join(found.Records, found.Log, *withResponse)
			if err := noteWaiting(cmd.Context(), s, found.Records, views); err != nil {
				return err
			}
			if err := a.printRecords(views); err != nil || len(found.Records) > 0 {
				return err
			}
			if len(views) == 0 && !a.json() {
				fmt.Fprintln(a.err, missedByKey)
			}
			return fmt.Errorf("%q: %w", args[0], store.ErrNotFound)
		})
	}
	return cmd
}

func join(records []store.Record, log []store.LogEntry, withResponse bool) []protocol.Record {
	if withResponse {
		return protocol.Join(records, log, responseOf)
	}
	return protocol.Join(records, log, nil)
}

// noteWaiting fills in the views of dead letters, which join put in the records' order.
func noteWaiting(ctx context.Context, s *store.Store, records []store.Record, views []protocol.Record) error {
	status := sync.OnceValues(func() (store.Status, error) { return s.Status(ctx) })
	for i, r := range records {
		if r.State != store.InDoubt || r.Finished() {
			continue
		}
		waiting, err := s.Waiting(ctx, r.ID)
		if err != nil {
			return err
		}
		if views[i].WaitingFor, views[i].WaitingUntil = waiting.For, waiting.Until; r.Reconciler == "" {
			continue
		}
		st, err := status()
		if err != nil {
			return err
		}
		views[i].Distrusted = settle.Distrusted(st.Distrusted, &r)
	}
	return nil
}

func (a *app) printRecords(views []protocol.Record) error {
	if a.json() {
		return show.JSON(a.out, views)
	}
	for i, v := range views {
		if i > 0 {
			fmt.Fprintln(a.out, "\n---")
		}
		if err := printRecord(a.out, &v); err != nil {
			return err
		}
	}
	return nil
}
