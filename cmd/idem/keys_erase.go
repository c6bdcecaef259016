package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

// maxLeftShown is how many of the records that an erasure left are named for people.
const maxLeftShown = 20

func (a *app) eraseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "erase [ID]",
		Short: "Erase what a record, a label's records or a tenant's records say",
		Long: `Erase the response, key, tenant, endpoint, labels, steps and reasons of some records, for good.
Each keeps its receipt, so a retry gets 410 and does not run. Its log says who erased it and why.

An open record is left whole, and the exit code is then 1: let it finish or settle it, and
erase again. The exit code is 3 if nothing matches.`,
		Example: `  idem keys erase $ID --reason "request 77"
  idem keys erase --label customer=c_81 --dry-run
  idem keys erase --tenant acme --reason "the contract has ended"`,
	}
	var e store.Erasure
	flags := cmd.Flags()
	flags.Var(config.Once(config.Text(&e.Tenant, "TENANT")), "tenant", "every record of this tenant, as a listing shows it")
	flags.Var(config.Label(&e.Label), "label", "every record with this label, of any tenant")
	flags.Var(config.Text(&e.Reason, "TEXT"), "reason", "why; the log keeps it for ever, so don't name the person")
	flags.BoolVar(&e.DryRun, "dry-run", false, "count the records, and change nothing")
	flags.Var(config.Text(&e.By, "NAME"), "by", "who erases, for the log (default user@host)")
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		// An empty --tenant counts as given, so that an unset variable can't widen the erasure.
		chosen := len(args)
		for _, name := range []string{"tenant", "label"} {
			if flags.Changed(name) {
				chosen++
			}
		}
		if len(args) > 0 {
			if e.ID, err = parseID(args[0]); err != nil {
				return err
			}
		}
		switch {
		case chosen != 1:
			return usagef("give exactly one of an ID, --tenant and --label")
		case e.Reason == "" && !e.DryRun:
			return usagef("an erasure needs --reason TEXT, which its log keeps")
		}
		e.By, e.Authenticated = operator(e.By)
		if err := e.Check(); err != nil {
			return err
		}
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			done, err := s.Erase(cmd.Context(), e)
			switch {
			case errors.Is(err, store.ErrNotFound):
				for _, note := range missedBy(&store.Filter{Tenant: e.Tenant, Label: e.Label}) {
					fmt.Fprintln(a.err, note)
				}
				return err
			case err != nil && !errors.Is(err, store.ErrOpen) && !errors.Is(err, record.CheckThenErase):
				return safeToRepeat(err)
			}
			return cmp.Or(a.reportErased(done, e.DryRun), err)
		})
	}
	return cmd
}

func (a *app) reportErased(done store.Erased, dryRun bool) error {
	text := "Erased %d records."
	if dryRun {
		text = "Dry run: this would erase %d records."
	}
	if done.Records == 1 {
		text = strings.Replace(text, "records", "record", 1)
	}
	lines := []string{fmt.Sprintf(text, done.Records)}
	for _, id := range done.Open[:min(len(done.Open), maxLeftShown)] {
		lines = append(lines, "Open, and left whole: "+id.String())
	}
	if len(done.Open) > maxLeftShown {
		lines = append(lines, fmt.Sprintf("And %d more: see `idem keys list --open`.", len(done.Open)-maxLeftShown))
	}
	for _, id := range done.Damaged[:min(len(done.Damaged), maxLeftShown)] {
		lines = append(lines, "Damaged, and not erased: "+id.String())
	}
	return report(a, struct {
		DryRun bool `json:"dry_run"`
		store.Erased
	}{dryRun, done}, lines...)
}
