package upgrade

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

func testLone(t *testing.T, released, current binary) {
	t.Parallel()
	for engine, archive := range map[string]func(testing.TB) string{"sqlite": func(testing.TB) string { return "sqlite" }, "postgres": pgtest.Database} {
		for _, end := range []string{"stopped", "killed"} {
			t.Run(engine+"/"+end, func(t *testing.T) {
				t.Parallel()
				b, backup := newBank(t), filepath.Join(t.TempDir(), "backup.gz")
				where := []string{"--data-dir", t.TempDir(), "--archive", archive(t)}
				want := map[string]answer{"archived": charge("archived"), "hot": charge("hot"), "broken": inDoubt}

				old := released.serve(t, b.flags(), where)
				settle(t, old.Gateway, "archived")
				testenv.Await(t, func() bool { return released.status(t, where).Hot == 0 }, "the eviction")
				old.Stop(t)
				old = released.serve(t, b.flags(), where, []string{"--hot-window", "1h"})
				settle(t, old.Gateway, "hot")
				settle(t, old.Gateway, "broken")
				if end == "killed" {
					b.hold(t, old.Gateway, "open")
					want["open"] = inDoubt
				}
				released.run(t, where, "backup", backup)
				if end == "killed" {
					old.Kill()
				} else {
					old.Stop(t)
				}

				check := func(where []string) {
					server := current.serve(t, b.flags(), where)
					for key, answer := range want {
						require.Equal(t, answer, settle(t, server.Gateway, key))
					}
					require.Equal(t, charge(where[1]), settle(t, server.Gateway, where[1]), "a new key")
					require.Equal(t, store.FormatVersion, current.status(t, where).Format)
					server.Stop(t)
				}
				check(where)
				refused := released.start(t, b.flags(), where).Wait(t)
				require.Equal(t, 1, refused.Code)
				require.Contains(t, refused.Stderr, "upgrade idem")

				restored := []string{"--data-dir", t.TempDir(), "--archive", archive(t)}
				current.run(t, restored, "restore", backup)
				check(restored)
			})
		}
	}
}
