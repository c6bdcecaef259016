package embedded

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/internal/retry"
)

// A purge takes deleted and overwritten values out of a member's files. etcd leaves them in its
// history, in the free pages of its database, and in its write-ahead log, where a quiet store
// keeps them for ever. So a purge compacts, defragments, and moves the log on to a new file.

// purgePolicy says when a member purges.
type purgePolicy struct {
	// first follows each start, since the member may have missed an erasure. Then one comes every
	// interval, for values that have expired.
	first, interval time.Duration
	// One also follows each erasure, but no sooner than rest after the last.
	rest time.Duration
	// A defragmentation pauses the member for about a second for each 100 MB in use. With more
	// than maxInUse, a purge waits for a quieter time, but no longer than patience.
	maxInUse int64
	patience time.Duration
}

var defaultPurges = purgePolicy{
	first: 10 * time.Minute, interval: 24 * time.Hour, rest: 15 * time.Second, maxInUse: 256 << 20, patience: 7 * 24 * time.Hour,
}

const (
	// restPerPause lengthens the rest, up to purgePolicy.first, so that a stream of erasures
	// pauses a member for a hundredth of its time.
	restPerPause = 100
	// The log is moved on with this many writes at once, and with entries of this size.
	padders, padBytes = 8, 64 << 10
	// padKey lies outside every namespace, and never exists.
	padKey = "/idem-upkeep/pad"
)

// purge is what upkeep remembers of its purges.
type purge struct {
	purgePolicy
	logDir string
	// due is when the next one is, and rested the earliest that an erasure can make that.
	due, rested time.Time
	// retries has the rests after those that fail in a row.
	retries *retry.Pauses
	// erasure is the revision of the latest erasure that the last one covered.
	erasure int64
}

func newPurge(policy purgePolicy, logDir string, now time.Time) purge {
	return purge{
		purgePolicy: policy, logDir: logDir, due: now.Add(policy.first), rested: now,
		retries: retry.NewPauses(policy.rest, max(policy.rest, policy.first)),
	}
}

func (u *upkeep) purgeIfDue(ctx context.Context) (err error) {
	p, now := &u.purge, time.Now()
	// The compaction keeps the latest moment's history for watches, so an erasure waits until then.
	target, erasure := u.recent[0].revision, u.writes.erasure.Load()
	if erasure > p.erasure && p.due.After(now) && now.After(p.rested) && erasure <= target {
		p.due = now
	}
	if now.Before(p.due) || u.server.Backend().SizeInUse() > p.maxInUse && now.Sub(p.due) < p.patience {
		return nil
	}
	defer func() {
		if err != nil { // Each try pauses the member and pads its log, so they must not follow each tick.
			p.due = time.Now().Add(p.retries.NextBackOff())
			p.rested = p.due
		}
	}()
	if err := u.compact(ctx, target); err != nil {
		return err
	}
	began := time.Now()
	if err := u.defragmentInTurn(ctx); err != nil || u.defragmentedAt.Before(began) {
		return err // With no error, it is another member's turn.
	}
	pause := time.Since(began)
	if err := u.retireLog(ctx); err != nil {
		return err
	}
	if erasure <= target {
		p.erasure = erasure
	}
	p.retries.Reset()
	p.due, p.rested = time.Now().Add(p.interval), time.Now().Add(max(p.rest, min(restPerPause*pause, p.first)))
	return nil
}

// retireLog makes etcd give up the log files that it has now, which it then deletes within 30 s.
// etcd starts a new file only when one is full, and lets the earlier ones go at its next snapshot,
// which comes after a number of entries. It has no safe call for either, so both are brought
// about with entries that change nothing.
func (u *upkeep) retireLog(ctx context.Context) error {
	logs, snapshots := u.purge.logDir, u.server.Cfg.SnapDir()
	old, err := newestIndex(logs, ".wal")
	if err != nil {
		return err
	}
	next, err := u.padUntil(ctx, logs, ".wal", old, int(wal.SegmentSizeBytes/padBytes), padBytes)
	if err == nil {
		_, err = u.padUntil(ctx, snapshots, ".snap", next, entriesPerSnapshot, 0)
	}
	return err
}

// padUntil pads the log until a directory has a file for an entry past after, and returns that
// entry's index. It gives up after a few times the entries that this should take.
func (u *upkeep) padUntil(ctx context.Context, dir, suffix string, after uint64, entries, size int) (uint64, error) {
	const round = 4 * padders
	for range 3 * entries / round {
		if err := u.pad(ctx, round, size); err != nil {
			return 0, err
		}
		if index, err := newestIndex(dir, suffix); err != nil || index > after {
			return index, err
		}
	}
	return 0, fmt.Errorf("etcd has made no new %s file in %s", suffix, dir)
}

// pad adds entries to the log. A delete makes no revision if it finds nothing, and etcd's quota
// does not count it.
func (u *upkeep) pad(ctx context.Context, entries, size int) error {
	key := padKey + strings.Repeat("-", size)
	var group errgroup.Group
	group.SetLimit(padders)
	for range entries {
		group.Go(func() error {
			_, err := u.client.Delete(ctx, key)
			return err
		})
	}
	return group.Wait()
}

// newestIndex returns the highest entry's index in the names of etcd's log files or snapshots. A log
// file is named after its first entry, and a snapshot after its last.
func newestIndex(dir, suffix string) (newest uint64, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		var index uint64
		if _, err := fmt.Sscanf(entry.Name(), "%x-%x", new(uint64), &index); err == nil && filepath.Ext(entry.Name()) == suffix {
			newest = max(newest, index)
		}
	}
	return newest, err
}
