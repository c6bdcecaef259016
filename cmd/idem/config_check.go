package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
)

func (a *app) configCommand() *cobra.Command {
	settings := config.New()
	check := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check the settings of serve, and name the line of a mistake",
		Long: `Check all that serve would be started with: the file, the variables, the flags, and the
files that they name. It opens no port and no store.`,
		Example: `  idem config check idem.yaml
  idem config check --config idem.yaml --data-dir /var/lib/idem`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				if err := cmd.Flags().Set("config", args[0]); err != nil {
					return err
				}
			}
			plan, err := a.plan(settings)
			if err != nil {
				return err
			}
			if err := settings.Located(); err != nil {
				fmt.Fprintln(a.err, "Note:", err)
			}
			result := struct {
				Valid           bool    `json:"valid"`
				Routes          int     `json:"routes"`
				ShutdownSeconds float64 `json:"shutdown_seconds"`
			}{Valid: true}
			if plan.Gateway != nil {
				result.Routes = len(plan.Gateway.Server.Routes)
			}
			shutdown := settings.DrainDelay + plan.ShutdownTimeout
			result.ShutdownSeconds = shutdown.Seconds()
			return report(a, result, fmt.Sprintf("%s: valid (routes: %d; longest shutdown: %s)", cmp.Or(settings.File, "settings"), result.Routes, shutdown))
		},
	}
	settings.Expose(check.Flags(), config.Groups...)
	return group("config", "Work with the config file", a.withOutput(check))
}
