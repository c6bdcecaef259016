package main

import (
	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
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
