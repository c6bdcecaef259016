package embedded

import (
	"context"
	"io"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// restPerCompaction is how many times as long as a compaction took the next one would rather wait.
	restPerCompaction = 20
	// coldAfter is how soon the system may have dropped from memory what a compaction read.
	coldAfter = 15 * time.Second
)

// compactor drops etcd's old revisions, which frees their space for reuse.
type compactor struct {
	tended
	writes         writes
	recent         []sample  // the newest is last; the first is about history old
	periodic       sample    // what the next compaction by time will compact to
	compactedAt    time.Time // the end of this member's last compaction
	compactionTook time.Duration
	warmedAt       time.Time
	floor          int64 // the fewest bytes in use since the last compaction
}

type sample struct {
	at       time.Time
	revision int64
}

func (c *compactor) compactIfDue(ctx context.Context) error {
	now := sample{time.Now(), c.server.KV().Rev()}
	c.recent = append(c.recent, now)
	for len(c.recent) > 1 && now.at.Sub(c.recent[1].at) >= c.history {
		c.recent = c.recent[1:]
	}
	inUse := c.server.Backend().SizeInUse()
	c.floor = min(c.floor, inUse)

	// Deleting a key frees no space until a compaction. So a database that is over half full
	// is compacted even if it has not grown. The pause between such compactions grows by one
	// history for each 128 MiB, since a larger database takes longer to walk.
	crowded := inUse >= c.quota/2 && now.at.Sub(c.compactedAt) >= c.history*time.Duration(1+inUse>>27)
	// While large values can't be evicted, each walk is long, and must not take up all the time.
	heavy := c.writes.largeBytes.Load() >= c.minGrowth && now.at.Sub(c.compactedAt) >= 2*c.compactionTook
	var target int64
	switch {
	case c.grown(inUse, now.at) || crowded || heavy:
		target = c.recent[0].revision
		c.writes.largeBytes.Store(0)
	case now.at.Sub(c.periodic.at) >= c.interval:
		target, c.periodic = c.periodic.revision, now
	}
	if !c.leads() {
		return nil
	}
	return c.compact(ctx, target)
}

// grown reports whether the database has grown enough for a compaction. That walks every live
// record, so waiting for growth in proportion keeps its cost per write constant.
func (c *compactor) grown(inUse int64, now time.Time) bool {
	growth, ample := inUse-c.floor, 4*c.minGrowth
	if growth < min(max(c.floor/2, c.minGrowth), c.quota/10) {
		return false
	}
	// With many live records or a high rate, that can still be much of the member's time. It then
	// waits for the database to double, while that leaves it well under half full.
	costly := now.Sub(c.compactedAt) < restPerCompaction*c.compactionTook
	return !costly || growth >= max(c.floor, ample) || inUse+ample >= c.quota/2
}

// compact returns when the space is free on this member.
func (c *compactor) compact(ctx context.Context, revision int64) error {
	if revision <= max(c.server.KV().FirstRev(), 0) {
		return nil
	}
	c.warm(ctx)
	began := time.Now()
	_, err := c.client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	if err != nil && revision > c.server.KV().FirstRev() {
		return err
	}
	c.compactedAt, c.floor = time.Now(), c.server.Backend().SizeInUse()
	c.compactionTook = c.compactedAt.Sub(began)
	return nil
}

// warm reads the database's file from start to end. Nothing else reads old records, so a compaction
// might otherwise fetch them from disk a page at a time, while all writes wait. That helps only the
// member that asks for it, and a failure only leaves it slower.
func (c *compactor) warm(ctx context.Context) {
	if time.Since(c.compactedAt) < coldAfter || time.Since(c.warmedAt) < coldAfter {
		return
	}
	file, err := os.Open(c.server.Cfg.BackendPath())
	if err != nil {
		return
	}
	defer file.Close()
	for err == nil && ctx.Err() == nil {
		_, err = io.CopyN(io.Discard, file, 16<<20)
	}
	c.warmedAt = time.Now()
}
