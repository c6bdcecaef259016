package tiers

import (
	"context"
	"errors"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// checkStep is how many values a check reads between two calls of its Progress.
const checkStep = 256

// check is one pass over both tiers.
type check struct {
	*Pair
	record.CheckOptions
	report record.CheckReport
	// background leaves out the database's own check, which can't be paced. It also starts
	// at a random row, so that passes that restarts cut short still cover the archive.
	background bool
	// found, if set, is told of each finding once its repair has been tried.
	found func(record.Finding)
}

// Check is store.Store.Check.
func (r Reader) Check(ctx context.Context, opts record.CheckOptions) (record.CheckReport, error) {
	c := &check{Pair: r.Pair, CheckOptions: opts}
	err := c.run(ctx)
	return c.report, state.Unavailable(err)
}

func (c *check) run(ctx context.Context) error {
	c.report.Findings = []record.Finding{}
	marks, _, err := c.Audit(ctx)
	if err != nil {
		return err
	}
	// The processes of an earlier format could not read what a repair writes.
	c.DryRun = c.DryRun || marks.Settings.Format != codec.FormatVersion
	if c.Cold.Keeps() {
		if err := (&archiveCheck{check: c, archive: c.Cold.Rows()}).run(ctx); err != nil {
			return err
		}
	}
	return c.etcd(ctx)
}

// count notes one more value, which is what part of what is being read.
func (c *check) count(summed bool, what string, done float64) {
	if c.report.Checked++; !summed {
		c.report.Unsummed++
	}
	if c.Progress != nil && c.report.Checked%checkStep == 1 {
		c.Progress(what, done)
	}
}

func (c *check) note(f record.Finding) {
	if c.report.Damaged++; f.Repaired {
		c.report.Repaired++
	}
	if len(c.report.Findings) < record.MaxFindings {
		c.report.Findings = append(c.report.Findings, f)
	}
	if c.found != nil {
		c.found(f)
	}
}

func damaged(err error) bool { return errors.Is(err, record.ErrDamaged) }

func (c *check) etcd(ctx context.Context) error {
	for stored, err := range c.Hot.Dump.Inspect(ctx) {
		if err != nil {
			return err
		}
		c.count(codec.Summed(stored.Bytes), "etcd", 0)
		if stored.Err == nil {
			continue
		}
		if !damaged(stored.Err) {
			return stored.Err
		}
		f := record.Finding{Where: "etcd", ID: stored.ID, Problem: stored.Err.Error(), Open: stored.Open}
		if !c.DryRun && !stored.Open && stored.ID != (record.ID{}) {
			f.Repaired, err = c.repairInEtcd(ctx, stored)
		}
		if c.note(f); err != nil {
			return err
		}
	}
	return nil
}

func (c *check) repairInEtcd(ctx context.Context, stored hot.Stored) (bool, error) {
	if err := c.finishErasures(ctx, stored.ID); err != nil {
		return false, err
	}
	sound, err := c.archivedValue(ctx, stored)
	switch {
	case err != nil || sound == nil && !c.AcceptLoss:
		return false, err
	case sound == nil && stored.IsLog:
		sound = codec.EncodeEntry(new(codec.SalvageEntry(stored.ID, stored.Bytes)))
	case sound == nil:
		closed := codec.Salvage(stored.ID, stored.Bytes, true)
		closed.FinishedAt = c.Now() // With no archive, its key is kept for the retention from this time.
		sound = codec.EncodeRecord(closed)
	}
	return c.Hot.Dump.Replace(ctx, stored, sound)
}

// finishErasures erases in the archive what has so far been erased of a key only in etcd, so that
// no repair takes it back from there.
func (c *check) finishErasures(ctx context.Context, id record.ID) error {
	for e, err := range c.Hot.Scans.Entries(ctx, id[:]) {
		if err == nil && e.Kind == record.LogErased {
			err = c.Cold.Erase(ctx, []state.Attempt{e.Attempt.Attempt()})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// archivedValue returns the archive's copy of a value, or nil if it has no sound one.
func (c *check) archivedValue(ctx context.Context, stored hot.Stored) ([]byte, error) {
	copied := stored.Value
	if copied.Bytes = nil; stored.IsLog {
		for row, err := range c.Cold.Rows().Logs(ctx, stored.ID[:]) {
			if err != nil {
				return nil, err
			}
			if c.Hot.Dump.Holds(stored, row.Fence, row.Kind) {
				copied.Bytes = row.Value
			}
		}
	} else {
		_, rows, err := c.Cold.Rows().Lookup(ctx, []record.ID{stored.ID})
		if err != nil || len(rows) == 0 {
			return nil, err
		}
		copied.Bytes = rows[0].Value
	}
	if copied.Check() != nil {
		return nil, nil
	}
	return copied.Current()
}
