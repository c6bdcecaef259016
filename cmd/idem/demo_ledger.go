package main

import (
	"cmp"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/service"
	"github.com/idem/idem/server/demo"
)

const ledgerVariable = "IDEM_LEDGER"

func (a *app) ledgerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ledger",
		Short: "Serve the demo's ledger alone, as an upstream for serve",
		Long: `Serve the demo's ledger alone. It believes the gateway's headers, so let nothing else reach it.
Give serve the same database in --sqltx, and a route that asks for sqltx.`,
		Example: `  idem demo ledger --listen 127.0.0.1:3000 --ledger ledger.db`,
	}
	listen, target := "127.0.0.1:3000", ""
	cmd.Flags().Var(config.Address(&listen), "listen", "the ledger's address")
	cmd.Flags().Var(config.Text(&target, "DATABASE"), "ledger", "a postgres:// URL or a SQLite file (default "+ledgerVariable+", or ledger.db)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, entry := range a.environ {
			if value, ok := strings.CutPrefix(entry, ledgerVariable+"="); ok {
				target = cmp.Or(target, value)
			}
		}
		listener, err := service.Listen("listen", listen)
		if err != nil {
			return err
		}
		defer listener.Close()
		logger := slog.New(slog.NewTextHandler(a.err, nil))
		ledger, err := demo.OpenLedger(cmd.Context(), cmp.Or(target, "ledger.db"), logger)
		if err != nil {
			return err
		}
		defer ledger.Close()
		server, failed := demoServer(ledger), make(chan error, 1)
		go func() { failed <- server.Serve(listener) }()
		logger.Info("listening", "listener", "ledger", "url", "http://"+listener.Addr().String())
		logger.Info("ready")
		select {
		case err := <-failed:
			return err
		case <-cmd.Context().Done():
			return stopWithin(demoPatience, server.Shutdown)
		}
	}
	return cmd
}
