package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/settle"
	"github.com/idem/idem/cmd/idem/internal/show"
)

const defaultBulkConcurrency = 32

func (a *app) bulkFlags(cmd *cobra.Command, o *settle.Options) {
	o.Concurrency, o.Progress = defaultBulkConcurrency, a.err
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "show what would happen, and change nothing")
	cmd.Flags().Var(config.Rate(&o.Rate), "rate", "at most this many dead letters a second")
	cmd.Flags().Var(config.Count(&o.Concurrency, 1), "concurrency", "at most this many at a time")
	cmd.Flags().Var(config.Text(&o.By, "NAME"), "by", "who gives the verdict, for its log (default user@host)")
	cmd.PersistentPreRun = func(*cobra.Command, []string) { o.By, o.Authenticated = operator(o.By) }
}

func leftOver(refused, total int) error {
	if refused == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d verdicts were not accepted; the output says why", refused, total)
}

// printItems reports a run, which stopped early if cause is set. People see every
// item of a dry run, and otherwise only those that need a look.
func (a *app) printItems(items []settle.Item, dryRun bool, cause error) (map[settle.Result]int, error) {
	if cause != nil {
		cause = safeToRepeat(cause)
	}
	counts := map[settle.Result]int{}
	for _, result := range settle.Results {
		counts[result] = 0
	}
	var notable []settle.Item
	for _, item := range items {
		if counts[item.Result]++; dryRun || item.Detail != "" {
			notable = append(notable, item)
		}
	}
	if a.json() {
		return counts, cmp.Or(show.JSON(a.out, struct {
			DryRun bool                  `json:"dry_run"`
			Total  int                   `json:"total"`
			Counts map[settle.Result]int `json:"counts"`
			Items  []settle.Item         `json:"items"`
		}{dryRun, len(items), counts, items}), cause)
	}
	word := func(result settle.Result) string {
		if dryRun && result == settle.Settled {
			return "would be settled"
		}
		return strings.ReplaceAll(string(result), "_", " ")
	}
	if len(notable) > 0 {
		table := show.NewTable(a.out, "LINE", "ID", "FENCE", "VERDICT", "RESULT", "KEY", "LABELS", "DETAIL")
		for _, item := range notable {
			verdict := strings.TrimSpace(item.Outcome + " " + show.Number(item.Status))
			table.Row(show.Number(item.Line), item.ID.String(), show.Number(item.Fence), verdict, word(item.Result), item.Key, show.Labels(item.Labels), item.Detail)
		}
		if err := table.Flush(); err != nil {
			return counts, err
		}
	}
	summary := fmt.Sprintf("%d in all", len(items))
	for _, result := range settle.Results {
		if counts[result] > 0 {
			summary += fmt.Sprintf(", %d %s", counts[result], word(result))
		}
	}
	if dryRun {
		summary += ". This was a dry run: nothing was changed"
	}
	_, err := fmt.Fprintln(a.out, summary+".")
	return counts, cmp.Or(err, cause)
}
