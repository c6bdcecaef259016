package bench

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

// BenchmarkRecovery crashes the process that leads every job, with that many keys
// running, and times until sqltx on PostgreSQL has settled them all. The lease
// runs out by itself, and every setting is the default.
func BenchmarkRecovery(b *testing.B) {
	for name, keys := range map[string]int64{"one-key": 1, "10000-keys": 10000} {
		b.Run(name, func(b *testing.B) {
			db, err := sqlconn.Open(pgtest.Start(b, pgtest.Fsync()).NewDatabase(b))
			require.NoError(b, err)
			b.Cleanup(func() { _ = db.Close() })
			effects := sqltx.New(db, sqltx.Postgres, sqltx.Config{})
			require.NoError(b, effects.CreateTable(b.Context()))
			cfg := store.Config{Create: true, Reconcilers: []store.Reconciler{effects.Reconciler()}, Logger: slog.New(slog.DiscardHandler)}
			env := storetest.NewEnv(b, storetest.WithConfig(func(c *store.Config) { *c = cfg }))

			client := env.Client()
			s, err := store.Open(b.Context(), client, env.Archive(), cfg)
			require.NoError(b, err)
			doomed, err := s.Start(b.Context(), store.RunnerConfig{MaxOpen: int(keys), MaxOpenPerTenant: int(keys)})
			require.NoError(b, err)
			testenv.Await(b, func() bool { return len(status(b, doomed).Leaders) == 4 })
			survivor := env.Start()
			counted(b, keys, func(ctx context.Context, n int64) error {
				req, started := requestOf(n), make(chan error, 2)
				req.Reconciler = sqltx.Name
				go func() {
					_, err := doomed.Do(ctx, req, func(context.Context) store.Verdict {
						started <- nil
						<-b.Context().Done()
						return store.Verdict{}
					})
					started <- err
				}()
				return <-started
			})

			_ = client.Close()
			crashed := time.Now()
			ended, cancel := context.WithCancel(b.Context())
			cancel()
			require.ErrorIs(b, doomed.Shutdown(ended), context.Canceled)
			for st := status(b, survivor); st.Processing+st.DeadLetters > 0; st = status(b, survivor) {
				require.Less(b, time.Since(crashed), 5*time.Minute)
				time.Sleep(50*time.Millisecond + time.Duration(keys)*50*time.Microsecond)
			}
			report(b, map[string]float64{"s-from-crash": time.Since(crashed).Seconds(), "s-lease-ttl": store.DefaultLeaseTTL.Seconds()})
		})
	}
}
