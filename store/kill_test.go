package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
)

const killVar = "IDEM_TEST_KILL_AT"

// killSteps are the writes to etcd after which a mover is killed. It is also killed
// right after its commit to the archive.
var killSteps = map[string]func(*pb.TxnRequest) bool{
	"offer": puts("copying"), "append": func(*pb.TxnRequest) bool { return false }, "horizon": puts("horizon"), "delete": deletes("done/"),
}

func TestKillDuringCopyAndEviction(t *testing.T) {
	if setup := strings.Split(os.Getenv(killVar), "\n"); len(setup) == 3 {
		moveUntilKilled(t, setup[0], setup[1], setup[2])
	}
	t.Parallel()
	for step := range killSteps {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			const keys = 150 // more than one transaction deletes
			g := newRig(t)
			g.archive.frozen.Store(true)
			first := g.start()
			for i := range keys {
				first.pay(fmt.Sprint(i))
			}
			first.stop()
			g.archive.frozen.Store(false)

			g.env.StopEtcd()
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKillDuringCopyAndEviction$")
			child.Env = append(os.Environ(), killVar+"="+strings.Join([]string{step, g.env.Dir(), g.path}, "\n"))
			out, err := child.CombinedOutput()
			require.Error(t, err)
			require.Equal(t, "killed", string(out))

			g.env.StartEtcd()
			n := g.start(shortWindow)
			check := func(n *node) {
				for i := range keys {
					require.Equal(t, fmt.Sprint(i, "#1"), n.pay(fmt.Sprint(i)))
				}
			}
			check(n)
			g.awaitEvicted()
			check(g.start())
			assert.Len(t, list(n, store.Filter{}), keys)
		})
	}
}

type killingArchive struct{ store.Archive }

func (a killingArchive) Append(ctx context.Context, batch store.Batch) error {
	if err := a.Archive.Append(ctx, batch); err != nil {
		return err
	}
	return die()
}

func die() error {
	fmt.Print("killed")
	self, _ := os.FindProcess(os.Getpid())
	_ = self.Kill()
	select {}
}

// moveUntilKilled is the child process. It runs etcd too, as a lone server does.
func moveUntilKilled(t *testing.T, step, dir, path string) {
	_, err := embedded.Start(t.Context(), embedded.Config{Dir: dir})
	require.NoError(t, err)
	var tap tap
	tap.onTxn(killSteps[step], func(_ *pb.TxnRequest, send func() error) error {
		if err := send(); err != nil {
			return err
		}
		return die()
	})
	client, err := embedded.Dial(dir, grpc.WithChainUnaryInterceptor(tap.intercept))
	require.NoError(t, err)
	var cold store.Archive
	cold, err = archive.OpenSQLite(path)
	require.NoError(t, err)
	if step == "append" {
		cold = killingArchive{cold}
	}
	s, err := store.Open(t.Context(), client, cold, store.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	_, err = s.Start(t.Context(), store.RunnerConfig{LeaseTTL: 2 * time.Second, HotWindow: time.Second})
	require.NoError(t, err)
	<-time.After(patience)
	t.Fatal("the step never came")
}
