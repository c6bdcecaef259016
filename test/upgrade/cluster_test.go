package upgrade

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

const (
	members = 3
	callers = 4
	// pace bounds each caller's rate.
	pace = 40 * time.Millisecond
)

// load sends new keys and retries of earlier ones to any member, whether it runs or not.
type load struct {
	stop func()
	mu   sync.Mutex
	keys []string
	// paid has the keys for which a caller has seen the charge.
	paid map[string]bool
}

func startLoad(t *testing.T, gateways []string) *load {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	l := &load{paid: map[string]bool{}, stop: func() { cancel(); running.Wait() }}
	t.Cleanup(l.stop)
	for range callers {
		running.Go(func() {
			for tick := time.Tick(pace); ctx.Err() == nil; <-tick {
				key, paid := l.next()
				switch got := pay(gateways[rand.N(members)], key); {
				case got == charge(key):
					l.mu.Lock()
					l.paid[key] = true
					l.mu.Unlock()
				case got == answer{}, got == unavailable:
				default:
					assert.False(t, paid, "%s was paid, and then got %+v", key, got)
					assert.Contains(t, []answer{inDoubt, inFlight}, got, key)
				}
			}
		})
	}
	return l
}

func (l *load) next() (key string, paid bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.keys) > 0 && rand.N(2) == 0 {
		key = l.keys[rand.N(len(l.keys))]
		return key, l.paid[key]
	}
	key = fmt.Sprint("load-", len(l.keys))
	l.keys = append(l.keys, key)
	return key, false
}

// goesOn waits until some more keys have been paid.
func (l *load) goesOn(t *testing.T) {
	t.Helper()
	count := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.paid)
	}
	before := count()
	testenv.Await(t, func() bool { return count() >= before+20 }, "more payments")
}

func testCluster(t *testing.T, released, current binary) {
	t.Parallel()
	b, archive := newBank(t), pgtest.Database(t)
	var peers, gateways []string
	var where, flags [members][]string
	for i := range members {
		peers = append(peers, fmt.Sprintf("m%d=http://%s", i, testenv.FreeAddress(t)))
	}
	var fleet [members]*proc.Process
	for i := range members {
		listen := testenv.FreeAddress(t)
		gateways, where[i] = append(gateways, "http://"+listen), []string{"--data-dir", t.TempDir(), "--archive", archive}
		flags[i] = append(b.flags(), "--listen", listen, "--wait", "1s", "--name", fmt.Sprint("m", i), "--peers", strings.Join(peers, ","), "--insecure-peers")
		fleet[i] = released.start(t, flags[i], where[i])
	}
	for _, member := range fleet {
		member.AwaitReady(t)
	}
	l := startLoad(t, gateways)
	l.goesOn(t)

	// A canary changes nothing, and its member can go back to the released version.
	fleet[0].Stop(t)
	canary := current.start(t, flags[0], where[0]).Wait(t)
	require.Equal(t, 1, canary.Code)
	require.Contains(t, canary.Stderr, "--upgrade")
	fleet[0] = released.serve(t, flags[0], where[0])
	require.Equal(t, 1, released.status(t, where[0]).Format)
	l.goesOn(t)

	finish := b.hold(t, gateways[1], "finishes")
	b.hold(t, gateways[2], "dies")
	fleet[0].Stop(t)
	fleet[0] = current.serve(t, flags[0], where[0], []string{"--upgrade"})
	for _, old := range gateways[1:] {
		require.Equal(t, unavailable, pay(old, "refused"))
	}
	require.False(t, b.hasCharged("refused"))
	require.Equal(t, charge("finishes"), finish())
	require.Equal(t, charge("finishes"), settle(t, gateways[0], "finishes"))
	l.goesOn(t)

	// The released processes must not sit on the jobs that they can no longer do.
	testenv.Await(t, func() bool { return current.status(t, where[0]).Leaders["tiers"].PID == fleet[0].PID() }, "the new process to copy records")

	fleet[2].Kill()
	require.Equal(t, inDoubt, settle(t, gateways[0], "dies"))
	fleet[2] = current.serve(t, flags[2], where[2])
	fleet[1].Stop(t)
	fleet[1] = current.serve(t, flags[1], where[1])
	l.goesOn(t)
	l.stop()

	paid, doubts := maps.Clone(l.paid), 0
	for i, key := range l.keys {
		if got := settle(t, gateways[i%members], key); got == inDoubt && !paid[key] {
			doubts++
		} else {
			require.Equal(t, charge(key), got)
		}
	}
	t.Logf("%d keys, of which %d are in doubt", len(l.keys), doubts)
	testenv.Await(t, func() bool {
		status := current.status(t, where[0])
		return status.Hot == 0 && status.Processing == 0
	}, "every record to be archived or in doubt")
	status := current.status(t, where[0])
	require.Equal(t, store.FormatVersion, status.Format)
	require.EqualValues(t, doubts+1, status.DeadLetters)
	for _, key := range []string{"finishes", "refused", l.keys[0]} {
		require.Equal(t, charge(key), settle(t, gateways[1], key))
	}
}
