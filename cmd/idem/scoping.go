package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem/idem/store"
)

func (a *app) dropScopingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drop-scoping NAME",
		Short: "Stop looking for records under earlier routes or an earlier tenant rule",
		Long: `Make the store forget one of the scopings that "idem status" lists.

Every request is checked under each scoping, so that a retry finds its record after the routes or
the tenant rule have changed. Drop one once no instance uses it and no retry of its payments can
come: such a retry runs again if its id has changed. A scoping that has an open record is refused.`,
		Example: "  idem settings drop-scoping 5f0c3a9d21be --data-dir /var/lib/idem",
	}
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			if err := s.DropScoping(cmd.Context(), args[0]); err != nil {
				return err
			}
			return report(a, struct {
				Dropped string `json:"dropped"`
			}{args[0]}, fmt.Sprintf("Dropped scoping %s. An instance that still has its settings adds it again.", args[0]))
		})
	}
	return cmd
}
