package config

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const maxSuggestions = 3

// Suggest returns ": did you mean X?" for a misspelt name, or "" if no flag is like it.
func Suggest(flags *pflag.FlagSet, name, prefix string) string {
	// cobra exports its measure of likeness only for commands.
	known := &cobra.Command{SuggestionsMinimumDistance: 2}
	flags.VisitAll(func(flag *pflag.Flag) {
		known.AddCommand(&cobra.Command{Use: flag.Name, Run: func(*cobra.Command, []string) {}})
	})
	like := known.SuggestionsFor(name)
	if len(like) == 0 {
		return ""
	}
	return fmt.Sprintf(": did you mean %s%s?", prefix, strings.Join(like[:min(len(like), maxSuggestions)], " or "+prefix))
}
