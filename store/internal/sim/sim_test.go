package sim

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

// shortRun is how many requests a plain go test makes.
const shortRun = 15_000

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
	total, started, seed := Result{Faults: map[string]int{}, Seen: map[string]int{}}, time.Now(), first
	var faultCount int
	for ; total.Requests < want; seed++ {
		r := Run(t, uint64(seed))
		if r.Failure != "" {
			t.Fatalf("seed %d, after %d requests. Replay it with\n\tIDEM_SIM_SEED=%[1]d IDEM_SIM_REQUESTS=1 go test ./store/internal/sim -run TestSimulation\n%[3]s",
				seed, total.Requests+r.Requests, r.Failure)
		}
		total.Requests, total.Calls = total.Requests+r.Requests, total.Calls+r.Calls
		for name, n := range r.Faults {
			total.Faults[name] += n
			faultCount += n
		}
		for name, n := range r.Seen {
			total.Seen[name] += n
		}
	}
	t.Logf("seeds %d to %d: %d requests, %d calls and %d faults in %v", first, seed-1, total.Requests, total.Calls, faultCount, time.Since(started).Round(time.Millisecond))
	for _, counts := range []map[string]int{total.Faults, total.Seen} {
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			t.Logf("%10d %s", counts[name], name)
		}
	}
	if want >= shortRun {
		require.Len(t, total.Faults, len(faults)+len(mishaps), "every kind of fault should strike")
		for _, name := range []string{
			"replay", "rerun", "dead letter", "freed key", "eviction", "late success on a freed key", "resumed flow", "step begun again",
			"replay under another scoping", "twin", "cancelled key", "cancel that came too late",
		} {
			require.Positive(t, total.Seen[name], "no run had a %s", name)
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
