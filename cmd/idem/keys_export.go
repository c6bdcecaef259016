package main

import (
	"bufio"
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/audit"
	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
)

func (a *app) exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print every record and verdict, for an audit",
		Long: `Print a line for each record, and then for each verdict, as JSON Lines or with -o csv. No
line has a response. A key that was freed has only its verdicts, with the state FREE.

A verdict's "by" is any name that was typed. Its "authenticated" is the console token's name,
or the operating system's user who ran the command.

--since and --until select records by when they started, and verdicts by when they were given.`,
		Example: `  idem keys export > audit.jsonl
  idem keys export --tenant acme --since 2026-03-01 --until 2026-04-01 -o csv > march.csv`,
	}
	var filter store.Filter
	listFlags(cmd, &filter)
	t := a.newTool(cmd)
	a.withFormats(cmd, "json for JSON Lines, or csv for a spreadsheet", "json", "csv")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			out := bufio.NewWriter(a.out)
			add, flush := func(line *audit.Line) error { return show.JSONLine(out, line) }, out.Flush
			if a.csv() {
				sheet := show.NewSheet(a.out, audit.Columns...)
				add, flush = func(line *audit.Line) error { return sheet.Row(line.Labels, line.Cells()...) }, sheet.Flush
			}
			counts := map[audit.Type]int{}
			err := audit.Export(cmd.Context(), s, filter, func(line *audit.Line) error {
				counts[line.Type]++
				return add(line)
			})
			if err = cmp.Or(err, flush()); err != nil {
				return fmt.Errorf("the export is incomplete: %w", err)
			}
			notes := []string{fmt.Sprintf("Exported records: %d, verdicts: %d.", counts[audit.Record], counts[audit.Verdict])}
			if len(counts) == 0 {
				notes = append(notes, missedBy(&filter)...)
			}
			fmt.Fprintln(a.err, strings.Join(notes, "\n"))
			return nil
		})
	}
	return cmd
}
