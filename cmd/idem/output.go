package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/show"
)

const formatsAnnotation = "formats"

// withOutput gives a command -o.
func (a *app) withOutput(cmd *cobra.Command) *cobra.Command {
	a.output = "table"
	cmd.Flags().VarP(config.Choice(&a.output, "FORMAT", "table", "json"), "output", "o", "table for people, or json for scripts")
	flag := cmd.Flags().Lookup("output")
	flag.Annotations = map[string][]string{formatsAnnotation: {"table", "json"}}
	_ = cmd.RegisterFlagCompletionFunc(flag.Name, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return flag.Annotations[formatsAnnotation], cobra.ShellCompDirectiveNoFileComp
	})
	return cmd
}

// withFormats replaces the formats of a command's -o. The first is what it prints by default.
func (a *app) withFormats(cmd *cobra.Command, usage string, formats ...string) {
	flag := cmd.Flags().Lookup("output")
	flag.Value, flag.DefValue, flag.Usage = config.Choice(&a.output, "FORMAT", formats...), formats[0], usage
	flag.Annotations = map[string][]string{formatsAnnotation: formats}
}

func (a *app) json() bool { return a.output == "json" }

func (a *app) csv() bool { return a.output == "csv" }

// report prints a command's result: value for scripts, or lines for people.
func report[T any](a *app, value T, lines ...string) error {
	if a.json() {
		return show.JSON(a.out, value)
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(a.out, show.Escape(line)); err != nil {
			return err
		}
	}
	return nil
}
