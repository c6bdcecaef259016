package main

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
)

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Look for damage in a store, running or not, and repair what can be rebuilt",
		Long: `Read every value in etcd and the archive, and test the archive's indexes. An index is built
again, and a damaged copy is replaced with a sound one. It exits 1 if it found damage, even
if it repaired all of it.`,
		Example: `  idem check --data-dir /var/lib/idem
  idem check --dry-run -o json --etcd https://etcd-1:2379 --archive postgres://db/idem`,
	}
	var o store.CheckOptions
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "repair nothing")
	cmd.Flags().BoolVar(&o.AcceptLoss, "accept-loss", false, "drop damaged responses that have no sound copy, and close records with damaged receipts as IN_DOUBT")
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			found, err := a.checkAloud(cmd.Context(), s.Check, o)
			if err != nil && found.Damaged == 0 {
				return err
			}
			if printErr := report(a, found, checkLines(found)...); printErr != nil || found.Damaged == 0 {
				return printErr
			}
			if err != nil {
				return fmt.Errorf("the check did not finish: %w", err)
			}
			return damageError(found, o)
		})
	}
	return cmd
}

// checkAloud runs a store's check, and tells how far it has come.
func (a *app) checkAloud(ctx context.Context, check func(context.Context, store.CheckOptions) (store.CheckReport, error), o store.CheckOptions) (store.CheckReport, error) {
	var line atomic.Pointer[string]
	line.Store(new("checking"))
	o.Progress = func(what string, done float64) {
		if done > 0 {
			what = fmt.Sprintf("%s: %.0f%%", what, 100*done)
		}
		line.Store(new("checking " + what))
	}
	defer show.Progress(a.err, func() string { return *line.Load() })()
	return check(ctx, o)
}

func checkLines(r store.CheckReport) (lines []string) {
	for _, f := range r.Findings {
		outcome := "damaged"
		if f.Repaired {
			outcome = "repaired"
		}
		line := fmt.Sprintf("%-8s  %-7s  %s", outcome, f.Where, f.Problem)
		if f.Open {
			line += " (it is open: settle it with `idem keys resolve`)"
		}
		lines = append(lines, line)
	}
	if more := r.Damaged - len(r.Findings); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	lines = append(lines, fmt.Sprintf("Checked %d values: %d damaged, %d repaired.", r.Checked, r.Damaged, r.Repaired))
	if r.Unsummed > 0 {
		lines = append(lines, fmt.Sprintf("%d are from format 1 and have no checksum, so only their form was checked.", r.Unsummed))
	}
	return lines
}

func damageError(r store.CheckReport, o store.CheckOptions) error {
	advice := "their keys are refused: restore them from a backup, or give them up with --accept-loss"
	switch {
	case r.Repaired == r.Damaged:
		return fmt.Errorf("the store had %d damaged values, and all are repaired: check its disk and memory", r.Damaged)
	case o.DryRun:
		advice = "run this again without --dry-run"
	case o.AcceptLoss:
		advice = "settle the open ones, and restore the rest from a backup"
	}
	return fmt.Errorf("the store has %d damaged values: %s", r.Damaged-r.Repaired, advice)
}
