package store_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestEventsForADeadReceiverTakeATenthOfTheQuota(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	const quota = 32 << 20
	g, app := newRig(t, storetest.WithQuota(quota)), &receiver{}
	app.down.Store(true)
	n := g.start(shortWindow, app.listen)
	var key string
	for i := range 70 {
		key = fmt.Sprint(i, strings.Repeat("k", 30<<10))
		g.await("room", func() bool {
			_, err := n.Do(t.Context(), request(key), func(context.Context) store.Verdict { return unknown })
			return err == nil
		})
		n.free(key, "not at the bank")
	}
	var newest string
	g.await("the oldest to be dropped", func() bool {
		events, err := g.etcd.Get(t.Context(), prefix+"webhooks/", clientv3.WithPrefix())
		require.NoError(t, err)
		size := 0
		for _, kv := range events.Kvs {
			size, newest = size+len(kv.Value), string(kv.Key)
		}
		require.Greater(t, size, quota/11)
		return size <= quota/10
	})
	assert.Contains(t, newest, idOf(key).String())
	n.awaitLog("dropping the oldest events")
}

func TestRefusedEventsHoldUpNoLaterOne(t *testing.T) {
	t.Parallel()
	const refused = 70
	g := newRig(t)
	n := g.start()
	require.NoError(t, n.Store().ChangeSettings(t.Context(), store.SettingsChange{Events: new(true)}))
	require.NoError(t, n.doubt("unknown to the app", refused, unknown))
	n.give(request("wanted"), unknown)

	var refusals atomic.Int64
	taken := make(chan int64, refused)
	g.start(func(_ *store.Config, c *store.RunnerConfig) {
		c.Events = func(_ context.Context, e store.Event) error {
			if e.Record.Key != "wanted" {
				refusals.Add(1)
				return assert.AnError
			}
			taken <- refusals.Load()
			return nil
		}
	})
	assert.LessOrEqual(t, receive(t, taken), int64(refused), "none is sent again before it")
	g.await("all to be sent again", func() bool { return refusals.Load() >= 2*refused })
}

func TestALabelThatComesAfterTheDoubtFindsItsDeadLetter(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	slow := n.begin(request("k"))
	n.lapse("k")
	slow.end(store.Verdict{Labels: store.Labels{"order": "1042"}})
	g.await("the label", func() bool { return len(n.record("k").Labels) == 1 })
	n.pay("a later key")
	g.await("etcd's index to empty", func() bool { return g.count("with-label/") == 0 })
	assert.Equal(t, []string{"k"}, n.withOrder("1042"))
}
