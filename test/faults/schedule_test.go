//go:build unix

package faults

import (
	"context"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/netfault"
)

// fault breaks something, keeps it broken for a while, and repairs it. The sleeps
// here are the faults' lengths.
type fault struct {
	name   string
	inject func(testing.TB, *world, *rand.Rand)
}

// between returns a random duration from least up to most.
func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

// pastTheLease may or may not outlast a lease that an election has renewed.
func pastTheLease(random *rand.Rand) time.Duration {
	return between(random, leaseTTL+time.Second, leaseTTL+4*time.Second)
}

func brief(random *rand.Rand) time.Duration {
	return between(random, 300*time.Millisecond, 2*time.Second)
}

func anyInstance(w *world, random *rand.Rand) *instance {
	return w.instances[random.IntN(len(w.instances))]
}

// outages take processes or regions away. They come one at a time. A process that ends comes
// back with another scoping.
var outages = []fault{
	{"kill -9 an instance", func(t testing.TB, w *world, random *rand.Rand) {
		w.killAndRestart(t, anyInstance(w, random), brief(random))
	}},
	{"kill -9 the leader", func(t testing.TB, w *world, random *rand.Rand) {
		w.killAndRestart(t, w.instances[w.leader(t)], brief(random))
	}},
	{"SIGSTOP past the lease", func(t testing.TB, w *world, random *rand.Rand) {
		in := anyInstance(w, random)
		in.signal(t, syscall.SIGSTOP)
		time.Sleep(pastTheLease(random))
		in.signal(t, syscall.SIGCONT)
	}},
	{"cut off a minority", func(_ testing.TB, w *world, random *rand.Rand) {
		w.isolate(random.IntN(regions))
		time.Sleep(pastTheLease(random))
		w.heal()
	}},
	{"leave no majority", func(_ testing.TB, w *world, random *rand.Rand) {
		w.stall(func(_, _ int) bool { return true })
		time.Sleep(time.Second + brief(random))
		w.heal()
	}},
	{"one-way partition", func(_ testing.TB, w *world, random *rand.Rand) {
		region, deaf := random.IntN(regions), random.IntN(2) == 0
		w.stall(func(from, to int) bool { return deaf && to == region || !deaf && from == region })
		time.Sleep(pastTheLease(random))
		w.heal()
	}},
	{"rolling restart", func(t testing.TB, w *world, random *rand.Rand) {
		for _, i := range random.Perm(len(w.instances)) {
			// Under other faults a drain may give up. TestRollingRestart demands a clean one.
			w.instances[i].drain(t)
			w.startRescoped(t, w.instances[i])
		}
	}},
}

func (w *world) killAndRestart(t testing.TB, in *instance, down time.Duration) {
	in.kill(t)
	time.Sleep(down)
	w.startRescoped(t, in)
}

// nuisances run one at a time too, but overlap the outages.
var nuisances = []fault{
	{"drop etcd's replies", func(_ testing.TB, w *world, random *rand.Rand) {
		for range 5 {
			disturbReplies(w, netfault.Fault{Drop: true}, 40*time.Millisecond)
			time.Sleep(brief(random) / 4)
		}
	}},
	{"delay etcd's replies", func(_ testing.TB, w *world, random *rand.Rand) {
		// Up to past the store's deadline for one call.
		disturbReplies(w, netfault.Fault{Delay: brief(random)}, brief(random))
	}},
	{"hold requests to etcd back", func(_ testing.TB, w *world, random *rand.Rand) {
		// They land after their sender has given up on them.
		disturb(&w.requests, netfault.Fault{Stall: true}, time.Second+brief(random))
	}},
	{"skew the clocks", func(t testing.TB, w *world, random *rand.Rand) {
		// They stay wrong until they jump again.
		for _, in := range w.instances {
			in.setSkew(t, between(random, -10*time.Minute, 10*time.Minute))
		}
		time.Sleep(brief(random) / 2)
	}},
	{"compact to the latest revision", func(t testing.TB, w *world, random *rand.Rand) {
		region, compactions := random.IntN(regions), 0
		testenv.Await(t, func() bool {
			region = (region + 1) % regions
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if status, err := w.status(region); err == nil {
				if _, err := w.clients[region].Compact(ctx, status.Header.Revision); err == nil {
					compactions++
				}
			}
			return compactions == 5
		}, "compactions")
	}},
	{"lose the archive's primary", func(t testing.TB, w *world, random *rand.Rand) {
		w.postgres[0].Kill(t)
		time.Sleep(brief(random))
		w.postgres[0].Start(t)
	}},
	{"cut replication", cutReplication},
	{"stall a replica", func(t testing.TB, w *world, random *rand.Rand) {
		replica := w.postgres[1+random.IntN(regions-1)]
		replica.PauseReplay(t)
		time.Sleep(brief(random))
		replica.ResumeReplay(t)
	}},
}

func disturbReplies(w *world, f netfault.Fault, length time.Duration) { disturb(&w.replies, f, length) }

func disturb(links *[regions]netfault.Link, f netfault.Fault, length time.Duration) {
	for r := range links {
		links[r].Set(f)
	}
	time.Sleep(length)
	for r := range links {
		links[r].Set(netfault.Fault{})
	}
}

// deal yields the faults in shuffled rounds, for ever. Each gets a random source of
// its own, so the order and choices depend on the seed alone.
func deal(faults []fault, seed uint64) func(yield func(fault, *rand.Rand) bool) {
	return func(yield func(fault, *rand.Rand) bool) {
		for dealer := rand.New(rand.NewPCG(seed, ^uint64(0))); ; {
			for _, i := range dealer.Perm(len(faults)) {
				if !yield(faults[i], rand.New(rand.NewPCG(dealer.Uint64(), 0))) {
					return
				}
			}
		}
	}
}

func TestASeedGivesOneSchedule(t *testing.T) {
	schedule := func(seed uint64) (names []string, choices []uint64) {
		for f, random := range deal(outages, seed) {
			if names, choices = append(names, f.name), append(choices, random.Uint64()); len(names) == 2*len(outages) {
				break
			}
		}
		return names, choices
	}
	names, choices := schedule(1)
	sameNames, sameChoices := schedule(1)
	otherNames, _ := schedule(2)
	assert.Equal(t, names, sameNames)
	assert.Equal(t, choices, sameChoices)
	assert.NotEqual(t, names, otherNames)
	assert.ElementsMatch(t, names[:len(outages)], names[len(outages):], "each round has every fault")
}
