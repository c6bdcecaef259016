package embedded

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store/storetest/testenv"
)

func TestLargeValuesAreCompactedInSmallSteps(t *testing.T) {
	t.Parallel()
	m := mustStart(t, Config{Dir: t.TempDir()})
	policy := brisk()
	policy.history, policy.minGrowth = 0, int64(4*len(filler))
	u := newUpkeep(m, policy)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	m.jobs.Go(func() { u.writes.follow(ctx, m.etcd.Server.Watchable()) })

	var last int64
	testenv.Await(t, func() bool {
		last = put(t, m.Client(), "k", filler)
		return u.writes.largeBytes.Load() >= policy.minGrowth
	})
	// With no growth since the last compaction, nothing else makes one due.
	m.etcd.Server.Backend().ForceCommit()
	u.floor = m.etcd.Server.Backend().SizeInUse()
	assert.NoError(t, u.compactIfDue(t.Context()))
	assert.Equal(t, last, m.etcd.Server.KV().FirstRev())
}
