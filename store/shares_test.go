package store_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func (n *node) hog(key string, v store.Verdict) error {
	req := request(key)
	req.Tenant = "hog"
	_, err := n.Do(n.rig.Context(), req, func(context.Context) store.Verdict { return v })
	return err
}

func (n *node) status() store.Status {
	status, err := n.Store().Status(n.rig.Context())
	require.NoError(n.rig, err)
	return status
}

// awaitHogNamed also checks that another tenant's key runs at the first try.
func (n *node) awaitHogNamed(reason string) {
	n.rig.Helper()
	n.rig.await("the status to name the tenant", func() bool {
		over := n.status().OverShare
		return len(over) == 1 && over[0].Tenant == "hog" && strings.Contains(over[0].Reason, reason)
	})
	n.awaitLog(`past its share, and its new keys wait or are refused" tenant=hog`)
	n.awaitMetric("idem_tenants_over_share", 1)
	_, err := n.try("another tenant's")
	require.NoError(n.rig, err)
}

// fill stores responses of 100 KiB under the tenants that it is given, while more holds.
func (n *node) fill(tenant func(int) string, more func() bool) (err error) {
	for i := 0; err == nil && more(); i++ {
		req := request(fmt.Sprint(time.Now().UnixNano(), i))
		req.Tenant = tenant(i)
		_, err = n.Do(n.rig.Context(), req, func(context.Context) store.Verdict { return executed(strings.Repeat("x", 100<<10)) })
	}
	return err
}

func TestLargeErrorPagesCostLittle(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t, storetest.WithQuota(64<<20))
	n := g.start()
	page := store.Response{Status: 500, Body: []byte(strings.Repeat("x", 1<<20)), Header: map[string][]string{
		"Content-Type": {"text/html"}, "A-Trace": {strings.Repeat("y", 100<<10)},
	}}
	require.NoError(t, n.doubt("shop", 1717, store.Verdict{Response: page}))
	kept := n.record("letter 0").Response
	header, body := kept.Size()
	assert.Equal(t, store.MaxDoubtedResponse, header+body)
	assert.Equal(t, map[string][]string{"Content-Type": {"text/html"}}, kept.Header)
	n.stop()
	require.NoError(t, g.start().hog("another tenant's", executed("paid")))
}

func TestATenantsDeadLettersHaveAShare(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t, storetest.WithQuota(8<<20))
	n := g.start(shortWindow)
	require.NoError(t, n.hog("paid", executed("paid")))
	v := store.Verdict{Reason: strings.Repeat("c", 500), Response: store.Response{Status: 500, Body: make([]byte, 4000)}}
	// Until etcd compacts, the store is crowded, which refuses the tenant sooner but not for long.
	for i, full := 0, false; !full; i++ {
		g.await("room for a dead letter, or a quarter of the quota", func() bool {
			err := n.hog(fmt.Sprint(i), v)
			if taken := regexp.MustCompile(`dead letters take (\d+) KiB`).FindStringSubmatch(fmt.Sprint(err)); taken != nil {
				kib, _ := strconv.Atoi(taken[1])
				full = kib >= 2<<10
			}
			return err == nil || full
		})
	}
	n.awaitHogNamed("dead letters")
	n.stop()

	n = g.start()
	require.ErrorIs(t, n.hog("new", v), store.ErrOverShare)
	require.NoError(t, n.hog("paid", v), "it replays")
	for r, err := range n.Store().List(t.Context(), store.Filter{State: store.InDoubt}) {
		require.NoError(t, err)
		// Verdicts at full speed fill so small a quota until its next compaction.
		g.await("room for a verdict", func() bool {
			_, err = n.Store().Resolve(t.Context(), r.ID, store.Resolution{Verdict: store.Verdict{Outcome: store.Executed, Reason: "found"}})
			return !errors.Is(err, store.ErrUnavailable)
		})
		if !errors.Is(err, store.ErrNotInDoubt) { // etcd applies the write that raises its alarm.
			require.NoError(t, err)
		}
		if n.hog("new", noEffect) == nil {
			return
		}
	}
	g.await("the tenant's new keys", func() bool { return n.hog("new", noEffect) == nil })
}

func TestATenantsResponsesHaveAShare(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t, storetest.WithQuota(32<<20))
	n, other := g.start(), g.start()
	g.archive.frozen.Store(true)
	require.ErrorIs(t, n.fill(func(int) string { return "hog" }, func() bool { return true }), store.ErrOverShare)
	// It keeps trying, and so takes whatever room a compaction makes.
	var retries sync.WaitGroup
	defer retries.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	retries.Go(func() {
		for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
			_ = n.fill(func(int) string { return "hog" }, func() bool { return ctx.Err() == nil })
		}
	})
	n.awaitHogNamed("responses")
	g.await("another process to refuse it", func() bool { return errors.Is(other.hog("elsewhere", noEffect), store.ErrOverShare) })
}

// Eviction usually makes room within that wait, so a tenant is not refused just for its rate.
func TestABusyTenantWaitsForRoomBeforeItIsRefused(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t, storetest.WithQuota(32<<20))
	n, v := g.start(), executed(strings.Repeat("x", 12<<10))
	g.archive.frozen.Store(true)
	for i := 0; ; i++ {
		began := time.Now()
		if err := n.hog(fmt.Sprint(i), v); err != nil {
			require.ErrorIs(t, err, store.ErrOverShare)
			require.Greater(t, time.Since(began), 3*time.Second)
			return
		}
	}
}

func TestATenantsOpenClaimsHaveAShare(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	for reason, size := range map[string]int{"open attempts or claims": 1, "expected responses": 1 << 20} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			n := newRig(t, storetest.WithQuota(64<<20)).start(func(_ *store.Config, c *store.RunnerConfig) { c.MaxOpenPerTenant = 100 })
			require.NoError(t, n.hog("first", executed(strings.Repeat("x", size))))
			claimed := 0
			n.rig.await("a lasting refusal", func() bool {
				req := request(fmt.Sprint(claimed))
				req.Tenant, req.MaxExecution = "hog", time.Hour
				_, err := n.Claim(t.Context(), req, "token", time.Hour)
				if claimed++; err != nil {
					require.ErrorIs(t, err, store.ErrOverShare)
				}
				return err != nil && len(n.status().OverShare) == 1
			})
			n.awaitHogNamed(reason)
		})
	}
}

func TestEvictionPassesAReplicaOnlyInPlaceOfRefusing(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t, storetest.WithQuota(32<<20))
	g.start().stop()
	stalled := g.backupArchive()
	n := g.start(shortWindow, func(c *store.Config, _ *store.RunnerConfig) { c.Replica = stalled })
	many := func(int) string { return fmt.Sprint(time.Now().UnixNano()) }
	one := func() func() bool { left := 2; return func() bool { left--; return left > 0 } }
	g.await("half of the quota", func() bool {
		require.NoError(t, n.fill(many, one()))
		time.Sleep(20 * time.Millisecond) // A burst would count as pressure by itself.
		return n.metric("idem_etcd_quota_used_ratio") > 0.52
	})
	g.never("eviction", 2*time.Second, func() bool { return g.mark("horizon") > 0 })
	assert.Positive(t, n.status().Archive.ReplicaBehind)
	g.await("the lag", func() bool { return n.metric("idem_replica_lag_seconds") > 1 })

	g.await("eviction", func() bool { _ = n.fill(many, one()); return g.mark("horizon") > 0 })
	n.awaitLog("a failover to that replica would lose them")
	assert.True(t, n.status().Archive.ReplicaPassed)
}
