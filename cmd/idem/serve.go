package main

import (
	"cmp"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/service"
)

func (a *app) serveCommand() *cobra.Command {
	settings := config.New()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway, the key API, or both",
		Long: `Run the gateway in front of an API, the key API, or both.

Each flag also has a variable and a key in the file of --config: --max-body is IDEM_MAX_BODY
and max-body. Flags win, then variables. SIGHUP reads the file, and the files that the settings
name, again. SIGTERM lets open work finish and be stored.

A lone server creates its store only if all its listeners are on loopback. Otherwise run
'idem init' first. With --peers or --etcd, the first start creates it.`,
		Example: `  idem serve --upstream http://127.0.0.1:3000 --tenant api-key --data-dir ./idem-data
  idem serve --api-listen 127.0.0.1:8082 --api-tokens tokens.txt --data-dir ./idem-data
  idem serve --config idem.yaml --etcd https://etcd-1:2379,https://etcd-2:2379 --namespace payments --archive postgres://db/idem`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// From here to the exit, a SIGHUP never ends the process. One that comes during the start waits for it.
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			plan, err := a.plan(settings)
			if err = cmp.Or(err, settings.Located()); err != nil {
				return err
			}
			favourSpeed()
			return service.Run(cmd.Context(), plan, buildVersion().Version, service.Reloads{Signals: hangups, Environ: a.environ})
		},
	}
	settings.Expose(cmd.Flags(), config.Groups...)
	return cmd
}

func (a *app) plan(settings *config.Settings) (*config.Plan, error) {
	if err := settings.Load(a.environ); err != nil {
		return nil, err
	}
	logger := settings.Logger(a.err)
	plan, err := settings.Plan(logger)
	if stray := settings.StrayVariables(a.environ); len(stray) > 0 {
		logger.Warn("these variables name no setting and are ignored", "variables", strings.Join(stray, ","))
	}
	return plan, err
}
