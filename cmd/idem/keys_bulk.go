package main

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/settle"
	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store"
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

// operator returns the name that was typed, or else user@host, and who the operating system
// says runs this. That has the user's number, since a number with no name gets the one in $USER.
func operator(typed string) (by, authenticated string) {
	host, _ := os.Hostname() // only shown to people
	me, err := user.Current()
	if err != nil {
		me = &user.User{Uid: strconv.Itoa(os.Getuid())}
	}
	name := cmp.Or(me.Username, me.Uid) + "@" + host
	return cmp.Or(typed, name), fmt.Sprintf("%s (uid %s)", name, me.Uid)
}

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
		cause = fmt.Errorf("%w; it is safe to run the same command again", cause)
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
