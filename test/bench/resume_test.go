package bench

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// BenchmarkResume crashes the process that leads every job between two steps of a flow, and
// times until another begins the second step. The lease runs out by itself, and every setting
// is the default.
func BenchmarkResume(b *testing.B) {
	cfg := store.Config{Create: true, Logger: slog.New(slog.DiscardHandler)}
	env := storetest.NewEnv(b, storetest.WithConfig(func(c *store.Config) { *c = cfg }))
	register := func(runner *store.Runner, between, second func()) *flow.Flow[int, int] {
		f, err := flow.New(runner, "checkout", func(r *flow.Run, n int) (int, error) {
			if _, err := flow.Step(r, "first", func(context.Context, string) (int, error) { return n, nil }); err != nil {
				return 0, err
			}
			between()
			return flow.Step(r, "second", func(context.Context, string) (int, error) { second(); return n, nil })
		})
		require.NoError(b, err)
		return f
	}

	client := env.Client()
	s, err := store.Open(b.Context(), client, env.Archive(), cfg)
	require.NoError(b, err)
	doomed, err := s.Start(b.Context(), store.RunnerConfig{})
	require.NoError(b, err)
	reached, resumed := make(chan struct{}), make(chan time.Time, 1)
	checkout := register(doomed, func() { close(reached); <-b.Context().Done() }, func() {})
	testenv.Await(b, func() bool { return len(status(b, doomed).Leaders) == 4 })
	register(env.Start(), func() {}, func() { resumed <- time.Now() })
	go checkout.Run(b.Context(), "order", 1) //nolint:errcheck // Its process crashes.
	<-reached

	_ = client.Close()
	crashed := time.Now()
	ended, cancel := context.WithCancel(b.Context())
	cancel()
	require.ErrorIs(b, doomed.Shutdown(ended), context.Canceled)
	report(b, map[string]float64{"s-from-crash": (<-resumed).Sub(crashed).Seconds(), "s-lease-ttl": store.DefaultLeaseTTL.Seconds()})
}
