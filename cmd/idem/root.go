package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/idem/idem/cmd/idem/internal/config"
)

// app is all that a command has of the outside.
type app struct {
	in       io.Reader
	out, err io.Writer
	environ  []string
	// output is the value of -o.
	output string
}

// run carries out one command line and returns the exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // with nil, cobra would read os.Args
	err := root.ExecuteContext(ctx)
	if err != nil {
		fmt.Fprintln(a.err, "idem:", explain(err))
	}
	return exitCode(err)
}

func (a *app) root() *cobra.Command {
	root := group("idem", "Run a retried payment once",
		a.demoCommand(), a.initCommand(), a.serveCommand(), a.configCommand(), a.keysCommand(), a.statusCommand(), a.healthCommand(),
		a.checkCommand(), a.backupCommand(), a.restoreCommand(), a.reopenCommand(), a.settingsCommand(), a.archiveCommand(), a.clusterCommand(),
		a.benchCommand(), a.versionCommand(),
	)
	root.Long = `idem makes a retried request run once, and gives every retry the first answer.

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 not found.`
	root.Example = `  idem demo
  idem serve --upstream http://127.0.0.1:3000 --tenant api-key --data-dir ./idem-data
  idem keys get order-1042`
	root.Version = buildVersion().Version
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetIn(a.in)
	root.SetOut(a.out)
	root.SetErr(a.err)
	root.SetUsageFunc(printUsage)
	root.SetFlagErrorFunc(flagError)
	root.InitDefaultCompletionCmd()
	finish(root)
	return root
}

func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short}
	cmd.AddCommand(commands...)
	return cmd
}

// finish sets up argument checks and usage errors alike for every command.
func finish(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	if cmd.HasSubCommands() {
		// Left alone, cobra answers an unknown subcommand with help and exit code 0.
		cmd.Args, cmd.SuggestionsMinimumDistance = unknownCommand, 2
		if !cmd.Runnable() {
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	} else {
		cmd.Args = checkArgs
	}
	for _, sub := range cmd.Commands() {
		finish(sub)
	}
}

func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if like := cmd.SuggestionsFor(args[0]); len(like) > 0 {
		return usagef("unknown command %q: did you mean `%s %s`?", args[0], cmd.CommandPath(), like[0])
	}
	return usagef("unknown command %q: see `%s --help`", args[0], cmd.CommandPath())
}

// checkArgs counts arguments against the command's Use, where "[X]" is optional and "X..."
// repeats. It quotes none, since a stray one may be a secret that lost its flag.
func checkArgs(cmd *cobra.Command, args []string) error {
	most := len(strings.Fields(cmd.Use)) - 1
	if least := most - strings.Count(cmd.Use, "["); len(args) < least || len(args) > most && !strings.HasSuffix(cmd.Use, "...") {
		return usagef("wrong number of arguments: the form is `%s`", cmd.UseLine())
	}
	return nil
}

func flagError(cmd *cobra.Command, err error) error {
	hint := fmt.Sprintf(": see `%s --help`", cmd.CommandPath())
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if unknown.GetSpecifiedShortnames() != "" {
			return usagef("unknown flag -%s (long flags start with two dashes)%s", unknown.GetSpecifiedName(), hint)
		}
		if like := config.Suggest(cmd.Flags(), unknown.GetSpecifiedName(), "--"); like != "" {
			hint = like
		}
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return &config.Error{Where: "--" + invalid.GetFlag().Name, Err: invalid.Unwrap()}
	}
	return usagef("%v%s", err, hint)
}

func complete(cmd *cobra.Command, flag string, choices ...string) {
	// It fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// open opens a file, or standard input for "-".
func (a *app) open(name string) (io.ReadCloser, error) {
	if name == "-" {
		return io.NopCloser(a.in), nil
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, &config.Error{Err: err}
	}
	return file, nil
}
