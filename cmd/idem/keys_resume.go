package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

func (a *app) resumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume ID",
		Short: "Have an unfinished flow resumed now",
		Long: `Make a flow that nothing runs due now, also if it is a dead letter, once whatever stopped it
has been put right. A process that has the flow then resumes it. No step that has run, or that
is in doubt, runs again because of this.`,
		Example: `  idem keys resume $ID`,
	}
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := parseID(args[0])
		if err != nil {
			return err
		}
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			record, err := s.Resume(cmd.Context(), id)
			if err != nil {
				return err
			}
			return report(a, protocol.RecordOf(&record), fmt.Sprintf("Key %q is due: a process that has the flow %q resumes it.", record.Key, record.Flow))
		})
	}
	return cmd
}
