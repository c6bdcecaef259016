package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/backend"
	"github.com/idem/idem/cmd/idem/internal/bench"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/record"
)

// cleanUpTimeout bounds each step of removing a benchmark's namespace.
const cleanUpTimeout = 5 * time.Minute

func (a *app) benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure fresh keys a second, and their latency",
		Long: `Claim and finish fresh keys, with fsync on and the archive at work, and report throughput and
latency. It uses a temporary store, in the directory that TMPDIR names. With --data-dir or
--etcd it uses a namespace of its own there, and removes it afterwards; meanwhile it takes
quota and disk time from that store's servers.`,
		Example: `  idem bench
  idem bench --concurrency 1 --duration 30s -o json
  idem bench --steps 5
  idem bench --etcd https://etcd-1:2379 --archive postgres://db/idem --hot-window 10s`,
	}
	o := bench.Options{Concurrency: 256, Duration: 10 * time.Second, ResponseSize: 650, Progress: a.err}
	cmd.Flags().Var(config.Count(&o.Concurrency, 1), "concurrency", "callers at a time")
	cmd.Flags().Var(config.Duration(&o.Duration, time.Millisecond), "duration", "how long to run")
	cmd.Flags().Var(config.Size(&o.ResponseSize, 0, store.MaxResponseBody), "response-size", "the size of each response's body")
	cmd.Flags().Var(config.Count(&o.Steps, 0), "steps", "make each key a flow of this many steps, with 100-byte results")
	t := a.newTool(cmd)
	cmd.Flags().Lookup("quota").Hidden, cmd.Flags().Lookup("namespace").Hidden = false, true
	t.settings.ExposeNamed(cmd.Flags(), "hot-window")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.Concurrency > store.DefaultMaxOpen {
			return usagef("--concurrency: use at most %d", store.DefaultMaxOpen)
		}
		if o.Steps > record.MaxSteps {
			return usagef("--steps: a flow has at most %d", record.MaxSteps)
		}
		favourSpeed()
		if err := cmd.Flags().Set("namespace", "bench-"+strings.ToLower(rand.Text()[:12])); err != nil {
			return err
		}
		result, err := t.bench(cmd.Context(), o)
		if result.Seconds == 0 {
			return err
		}
		if result.Errors > 0 {
			err = errors.Join(fmt.Errorf("%d calls failed, the first with: %s", result.Errors, result.FirstError), err)
		}
		l, unit := result.Latency, "keys"
		if o.Steps > 0 {
			unit = fmt.Sprintf("flows of %d steps", o.Steps)
		}
		return cmp.Or(report(a, result,
			fmt.Sprintf("Keys        %d in %.1fs, from %d callers, with %d-byte responses", result.Keys, result.Seconds, result.Concurrency, result.ResponseBytes),
			fmt.Sprintf("Throughput  %.0f %s a second", result.KeysPerSecond, unit),
			fmt.Sprintf("Latency     p50 %.2f ms, p90 %.2f ms, p99 %.2f ms, p99.9 %.2f ms, max %.2f ms", l.P50, l.P90, l.P99, l.P999, l.Max),
			fmt.Sprintf("Errors      %d", result.Errors),
		), err, cmd.Context().Err())
	}
	return cmd
}

func (t *tool) bench(ctx context.Context, o bench.Options) (result bench.Result, err error) {
	spec, err := t.spec()
	if err != nil {
		return result, err
	}
	spec.Ledgers = nil
	open, temporary := backend.Attach, !spec.Outside() && t.settings.DataDir == ""
	if temporary {
		if spec.Dir, err = os.MkdirTemp("", "idem-bench-"); err != nil {
			return result, err
		}
		defer os.RemoveAll(spec.Dir)
		open, spec.Member = backend.Start, embedded.Config{Dir: spec.Dir, Quota: spec.Member.Quota, Logger: spec.Member.Logger}
	}
	b, err := open(ctx, spec)
	if err != nil {
		return result, err
	}
	defer b.Close()
	if err := b.Named(); err != nil {
		return result, err
	}
	defer func() {
		drop := b.Drop
		if temporary {
			drop = b.DropArchive // which may be outside the directory
		}
		if failed := stopWithin(cleanUpTimeout, drop); failed != nil {
			err = errors.Join(err, fmt.Errorf("removing namespace %s: %w", spec.Config.Namespace, failed))
		}
	}()
	runner, err := b.Run(ctx, store.RunnerConfig{HotWindow: t.settings.Runner.HotWindow, MaxOpenPerTenant: store.DefaultMaxOpen})
	if err != nil {
		return result, err
	}
	result, err = bench.Run(ctx, runner, o)
	return result, errors.Join(err, stopWithin(cleanUpTimeout, runner.Shutdown))
}
