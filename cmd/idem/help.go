package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/idem/idem/cmd/idem/internal/config"
)

const helpWidth = 110

// printUsage is cobra's usage, with the flags under their groups' headings.
func printUsage(cmd *cobra.Command) error {
	var text strings.Builder
	if cmd.HasSubCommands() {
		fmt.Fprintf(&text, "Usage:\n  %s [COMMAND] [flags]\n\nCommands:\n", cmd.CommandPath())
	} else {
		fmt.Fprintf(&text, "Usage:\n  %s\n", cmd.UseLine())
	}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			fmt.Fprintf(&text, "  %-*s %s\n", sub.NamePadding(), sub.Name(), sub.Short)
		}
	}
	if cmd.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n%s\n", cmd.Example)
	}
	for _, g := range slices.Concat([]config.Group{""}, config.Groups) {
		if flags := flagsIn(cmd, g); flags.HasAvailableFlags() {
			fmt.Fprintf(&text, "\n%s:\n%s", cmp.Or(g, "Flags"), flags.FlagUsagesWrapped(helpWidth))
		}
	}
	_, err := fmt.Fprint(cmd.OutOrStderr(), text.String())
	return err
}

// flagsIn returns a command's flags of one group. Its own are in the group "".
func flagsIn(cmd *cobra.Command, g config.Group) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if config.GroupOf(flag) == g {
			flags.AddFlag(flag)
		}
	})
	return flags
}
