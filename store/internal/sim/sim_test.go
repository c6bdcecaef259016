package sim

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

const (
	// shortRun is how many requests a plain go test makes.
	shortRun = 15_000
	// reportEvery is how many seeds pass between two lines of progress. A panic names no seed,
	// so the last line says where to look for it.
	reportEvery = 250
	// memoryLimit is several times what a seed allocates.
	memoryLimit = 256 << 20
)

// TestMain leaves garbage to be collected between seeds, when next to nothing is live.
func TestMain(m *testing.M) {
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(memoryLimit)
	m.Run()
}

// tally sums up the runs of consecutive seeds.
type tally struct {
	first, seeds, requests, calls int
	faults, seen                  map[string]int
	started                       time.Time
}

func (s *tally) add(r Result) {
	s.seeds, s.requests, s.calls = s.seeds+1, s.requests+r.Requests, s.calls+r.Calls
	for name, n := range r.Faults {
		s.faults[name] += n
	}
	for name, n := range r.Seen {
		s.seen[name] += n
	}
}

func (s *tally) String() string {
	var ofCalls, others int
	for _, m := range mishaps {
		ofCalls += s.faults[m.name]
	}
	for _, f := range faults {
		others += s.faults[f.name]
	}
	return fmt.Sprintf("seeds %d to %d: %d requests, %d calls and %d faults (%d of single calls, %d of processes or the archive) in %v",
		s.first, s.first+s.seeds-1, s.requests, s.calls, ofCalls+others, ofCalls, others, time.Since(s.started).Round(time.Millisecond))
}

func setting(t *testing.T, name string, fallback int) int {
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseUint(text, 10, 62)
	require.NoError(t, err, "%s must be a whole number", name)
	return int(n)
}

// TestSimulation runs one seed after another, from IDEM_SIM_SEED, until it has made
// IDEM_SIM_REQUESTS requests.
func TestSimulation(t *testing.T) {
	testenv.Bulky(t)
	first, want := setting(t, "IDEM_SIM_SEED", 1), setting(t, "IDEM_SIM_REQUESTS", shortRun)
	total := &tally{first: first, faults: map[string]int{}, seen: map[string]int{}, started: time.Now()}
	for seed := first; total.requests < want; seed++ {
		r := Run(t, uint64(seed))
		if total.add(r); r.Failure != "" {
			t.Fatalf("seed %d, after %d requests. Replay it with\n\tIDEM_SIM_SEED=%[1]d IDEM_SIM_REQUESTS=1 go test ./store/internal/sim -run TestSimulation\n%[3]s",
				seed, total.requests, r.Failure)
		}
		if total.seeds%reportEvery == 0 {
			t.Log(total)
		}
		runtime.GC()
	}
	for _, counts := range []map[string]int{total.faults, total.seen} {
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			t.Logf("%10d %s", counts[name], name)
		}
	}
	t.Log(total)
	if want >= shortRun {
		require.Len(t, total.faults, len(faults)+len(mishaps), "every kind of fault should strike")
		for _, name := range []string{
			"replay", "rerun", "dead letter", "freed key", "eviction", "late success on a freed key", "resumed flow", "step begun again",
			"replay under another scoping", "twin", "cancelled key", "cancel that came too late", "look-up that the filter answered",
		} {
			require.Positive(t, total.seen[name], "no run had a %s", name)
		}
	}
}

func TestSeedReplaysExactly(t *testing.T) {
	first, hashes := setting(t, "IDEM_SIM_SEED", 1), map[uint64]bool{}
	for seed, left := uint64(first), setting(t, "IDEM_SIM_REQUESTS", shortRun)/5; left >= 0; seed++ {
		r := Run(t, seed)
		require.Equal(t, r, Run(t, seed), "seed %d", seed)
		require.NotContains(t, hashes, r.Hash, "two seeds gave one run")
		hashes[r.Hash], left = true, left-max(1, r.Requests)
	}
}
