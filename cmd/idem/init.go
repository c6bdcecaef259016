package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
)

func (a *app) initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create a new, empty store",
		Long: `Create a store, with the store's flags or the config file of serve. A lone server that listens
off loopback needs this once, and so does a second namespace in a data directory.

It fails if there is a store already. Keep it out of start scripts: on the day that a volume is
missing it would make an empty store, in which every retry runs again.`,
		Example: `  idem init --data-dir /var/lib/idem
  idem init --config idem.yaml`,
	}
	t := a.newTool(cmd, config.GroupMember)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		spec, err := t.spec()
		if err != nil {
			return err
		}
		b, err := attachOrStart(cmd.Context(), spec)
		if err != nil {
			return err
		}
		defer b.Close()
		s, err := b.Create(cmd.Context())
		if err != nil {
			return err
		}
		namespace := spec.Config.Namespace
		if !s.Created() {
			return fmt.Errorf("namespace %q has a store already, which `idem serve` opens as it is", namespace)
		}
		return report(a, struct {
			Namespace string `json:"namespace"`
		}{namespace}, fmt.Sprintf("Created an empty store in namespace %q.", namespace))
	}
	return cmd
}
