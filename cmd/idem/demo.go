package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/backend"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/service"
	"github.com/idem/idem/cmd/idem/internal/story"
	"github.com/idem/idem/server/admin"
	"github.com/idem/idem/server/demo"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/sqltx"
)

const (
	// demoPatience is the demo's timeout for slow clients, and for stopping.
	demoPatience    = 10 * time.Second
	anyLoopbackPort = "127.0.0.1:0"
)

// demoOptions come from flags alone. If the demo read IDEM_* variables that were set for a
// real server, it would write to that server's store.
type demoOptions struct {
	dataDir, listen, adminListen, ledger string
	once                                 bool
}

func (a *app) demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch idem protect a sample ledger, with no set-up",
		Long: `Put the real gateway, on embedded etcd, in front of a double-entry ledger. Show a double click,
a changed amount, a retry and a crash, with the charges really made, and a checkout that crashes
and finishes by itself. Then stay up, with curl lines to try and a link to the console.`,
		Example: `  idem demo
  idem demo --once --ledger postgres://localhost/demo`,
	}
	var o demoOptions
	cmd.Flags().Var(config.Text(&o.dataDir, "DIR"), "data-dir", "the directory of the store (default "+config.DefaultDataDir+", or a temporary one if that is not the demo's to use)")
	cmd.Flags().Var(config.Address(&o.listen), "listen", "the gateway's address (default 127.0.0.1:8080, or a free port)")
	cmd.Flags().Var(config.Address(&o.adminListen), "admin-listen", "the console's address (default 127.0.0.1:8081, or a free port)")
	cmd.Flags().Var(config.Text(&o.ledger, "DATABASE"), "ledger", "a postgres:// URL or a SQLite file (default ledger.db in the data directory)")
	cmd.Flags().BoolVar(&o.once, "once", false, "exit after the story")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := a.demo(cmd.Context(), o); cmd.Context().Err() == nil {
			return err
		}
		return nil
	}
	cmd.AddCommand(a.ledgerCommand())
	return cmd
}

// listenOr binds the address that was given, or else the usual one if it is free.
func listenOr(flag, given, usual string) (net.Listener, error) {
	listener, err := service.Listen(flag, cmp.Or(given, usual))
	if err != nil && given == "" {
		return service.Listen(flag, anyLoopbackPort)
	}
	return listener, err
}

func (a *app) demo(ctx context.Context, o demoOptions) error {
	usual := config.New()
	front, err := listenOr("listen", o.listen, usual.Listen)
	if err != nil {
		return err
	}
	defer front.Close()
	back, err := listenOr("admin-listen", o.adminListen, usual.AdminListen)
	if err != nil {
		return err
	}
	defer back.Close()

	// The story's crashes would each log a warning.
	logger := slog.New(slog.NewTextHandler(a.err, &slog.HandlerOptions{Level: slog.LevelError}))
	dir := cmp.Or(o.dataDir, config.DefaultDataDir)
	b, err := startForDemo(ctx, dir, logger)
	if o.dataDir == "" && (errors.Is(err, backend.ErrNotTheDemos) || errors.Is(err, record.UseAnotherDir)) {
		if dir, err = os.MkdirTemp("", "idem-demo-"); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		fmt.Fprintf(a.out, "%s is not the demo's to use, so this run has a store of its own until it ends: --data-dir %s\n\n", config.DefaultDataDir, dir)
		b, err = startForDemo(ctx, dir, logger)
	}
	if err != nil {
		return err
	}
	defer b.Close()
	ledger, err := demo.OpenLedger(ctx, cmp.Or(o.ledger, filepath.Join(dir, "ledger.db")), logger)
	if err != nil {
		return err
	}
	defer ledger.Close()
	// A gateway may later use this data directory. The demo's ledger has a name of its own,
	// so that the gateway never asks its real ledger about the demo's payments.
	ledger = ledger.Named("demo-" + sqltx.Name)
	b.Config.Reconcilers = []store.Reconciler{ledger.Reconciler()}
	registry := prometheus.NewRegistry()
	runner, err := b.Run(ctx, store.RunnerConfig{Registerer: registry})
	if err != nil {
		return err
	}

	console := admin.New(admin.Config{Gatherer: registry, Tokens: admin.NoTokens(), Logger: logger})
	console.Ready(runner.Store())
	server := demoServer(console)
	go server.Serve(back) //nolint:errcheck // the story does not need the console
	defer server.Close()
	if !o.once {
		fmt.Fprintf(a.out, "Console (the link signs one browser in): %s\n\n", console.SignInLink("http://"+back.Addr().String(), "demo", admin.Operator))
	}
	err = story.Run(ctx, runner, ledger, story.Config{Listener: front, Out: a.out, Serve: !o.once})
	return errors.Join(err, stopWithin(demoPatience, runner.Shutdown))
}

func startForDemo(ctx context.Context, dir string, logger *slog.Logger) (*backend.Backend, error) {
	b, err := backend.Start(ctx, &config.Store{
		Dir: dir, Member: embedded.Config{Dir: dir, Logger: logger},
		Config: store.Config{Namespace: store.DefaultNamespace, Logger: logger},
	})
	if err != nil {
		return nil, err
	}
	if err = b.ClaimForDemo(ctx); err == nil {
		return b, nil
	}
	b.Close()
	if errors.Is(err, backend.ErrNotTheDemos) {
		err = fmt.Errorf("%s: %w: give the demo another --data-dir", dir, err)
	}
	return nil, err
}

func demoServer(handler http.Handler) *http.Server {
	return &http.Server{Handler: handler, ReadTimeout: demoPatience}
}

func stopWithin(timeout time.Duration, shutdown func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return shutdown(ctx)
}
