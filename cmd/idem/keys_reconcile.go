package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/settle"
	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store"
)

func (a *app) reconcileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reconcile",
		Short: "Ask a reconciler about each dead letter, and apply its answers",
		Long: `Ask a service about each dead letter, as serve --reconcile does, and apply its answers.
"No effect" is asked for again after a whole max execution, and counts only then. It is safe
to run again. --dry-run asks the service too, and stores nothing.`,
		Example: `  idem keys reconcile --with https://billing.internal/reconcile --dry-run
  idem keys reconcile --with https://billing.internal/reconcile --endpoint 'POST /v1/charges' --rate 50`,
	}
	var url string
	var filter store.Filter
	options := settle.Options{Rate: store.DefaultReconcileRate}
	cmd.Flags().Var(config.Text(&url, "URL"), "with", "the service to ask")
	a.bulkFlags(cmd, &options)
	filterFlags(cmd, &filter)
	t := a.newTool(cmd)
	t.settings.ExposeNamed(cmd.Flags(), "reconcile-secret", "reconcile-secret-file", "service-cacert")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if url == "" {
			return usagef("give the reconciler's URL in --with")
		}
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			reconciler, err := t.settings.Webhook(webhook.DefaultName, url)
			if err != nil {
				return err
			}
			items, err := settle.FromReconciler(cmd.Context(), s, reconciler, filter, options)
			if items == nil {
				return err
			}
			counts, err := a.printItems(items, options.DryRun, err)
			if err == nil && len(items) > 0 && counts[settle.Unanswered] == len(items) {
				return fmt.Errorf("the reconciler gave no valid answer at all: %s", items[0].Detail)
			}
			return cmp.Or(err, leftOver(counts[settle.Refused], len(items)))
		})
	}
	return cmd
}
