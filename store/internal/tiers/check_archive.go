package tiers

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/record"
)

// maxProbeBytes bounds the responses that one test of the index reads again.
const maxProbeBytes = 4 << 20

// archiveCheck is a check's pass over the archive. It reads each row from its table, and
// then looks it up as a request would.
type archiveCheck struct {
	*check
	archive cold.Rows

	// probes are sound rows that have not been looked up yet.
	probes     []cold.Row
	probeBytes int
	// indexFaults are what a new index would repair.
	indexFaults []record.Finding
	// unsure tells that some receipt's id may be wrong. The index may then have the only
	// trace of the right one, and it is what keeps that key from running.
	unsure bool
}

func (c *archiveCheck) run(ctx context.Context) error {
	if err := c.receipts(ctx); err != nil {
		return err
	}
	if err := c.indexes(ctx); err != nil {
		return err
	}
	return c.logs(ctx)
}

func (c *archiveCheck) receipts(ctx context.Context) error {
	end, err := c.archive.End(ctx)
	if damaged(err) {
		c.unsure = true
		c.note(record.Finding{Where: "archive", Problem: "the receipts can't be read: " + err.Error()})
		return nil
	} else if err != nil {
		return err
	}
	start := int64(1)
	if c.background && end > 0 {
		start += rand.Int64N(end)
	}
	for row, err := range concat(c.archive.Scan(ctx, start, end), c.archive.Scan(ctx, 1, start-1)) {
		if err == nil {
			c.count(row.Sum != 0, "the archive's receipts", float64((row.Seq-start+end)%end)/float64(end))
			err = c.row(ctx, row)
		}
		if err != nil {
			return err
		}
	}
	return c.probe(ctx)
}

func (c *archiveCheck) row(ctx context.Context, row cold.Numbered) error {
	problem := row.Check()
	if problem == nil {
		c.probes, c.probeBytes = append(c.probes, row.Row), c.probeBytes+len(row.Value)
		if len(c.probes) < checkStep && c.probeBytes < maxProbeBytes {
			return nil
		}
		return c.probe(ctx)
	}
	if !damaged(problem) {
		return problem
	}
	spare, err := c.Hot.Dump.FinishedValue(ctx, row.ID)
	if err != nil {
		return err
	}
	f := record.Finding{Where: "archive", ID: row.ID, Problem: problem.Error()}
	mended, ok := row.Mended(spare)
	if !ok && c.AcceptLoss && row.ID != (record.ID{}) {
		mended, ok = row.GivenUp(), true
	}
	if ok && !c.DryRun {
		f.ID = mended.ID
		c.repair(&f, c.archive.Rewrite(ctx, []cold.Numbered{{Row: mended, Seq: row.Seq}}, nil))
	}
	if row.Value = nil; !f.Repaired && (row.Sum == 0 || row.Check() != nil) {
		c.unsure = true
	}
	c.note(f)
	return ctx.Err()
}

// repair notes how a repair went. One that fails ends no check.
func (c *archiveCheck) repair(f *record.Finding, err error) {
	if f.Repaired = err == nil; err != nil {
		f.Problem += fmt.Sprintf("; its repair failed: %v", err)
	}
}

func (c *archiveCheck) probe(ctx context.Context) error {
	ids := make([]record.ID, len(c.probes))
	for i := range c.probes {
		ids[i] = c.probes[i].ID
	}
	missing, err := c.Cold.Lacks(ctx, ids)
	if err != nil {
		return err
	}
	lacks := map[record.ID]bool{}
	for _, id := range missing {
		lacks[id] = true
	}
	for _, row := range c.probes {
		if lacks[row.ID] {
			c.unsure = c.unsure || row.Sum == 0 && row.Value == nil
			c.indexFaults = append(c.indexFaults, record.Finding{Where: "index", ID: row.ID, Problem: fmt.Sprintf("the index does not lead to receipt %s", row.ID)})
		}
	}
	c.probes, c.probeBytes = nil, 0
	return nil
}

func (c *archiveCheck) indexes(ctx context.Context) error {
	var faults []string
	var err error
	if !c.background {
		c.stage("the database's pages and indexes")
		if faults, err = c.archive.Verify(ctx); err != nil {
			return err
		}
	}
	if len(faults) > 0 && len(c.indexFaults) == 0 {
		c.indexFaults = append(c.indexFaults, record.Finding{Where: "index", Problem: "the database reports: " + faults[0]})
	}
	if len(c.indexFaults) == 0 {
		return nil
	}
	rebuild := !c.DryRun && (!c.unsure || c.AcceptLoss)
	if rebuild {
		c.stage("the tables, for new indexes")
		// A filter of keys has the old index's faults, so the repair is done only once none is trusted.
		if err = c.archive.Reindex(ctx); err == nil && c.archive.Dir() != "" && !retry.Sleep(ctx, cold.FilterTrust) {
			err = ctx.Err()
		}
		if err == nil && len(faults) > 0 {
			if faults, err = c.archive.Verify(ctx); len(faults) > 0 {
				err = fmt.Errorf("the database still reports: %s", faults[0])
			}
		}
	}
	for _, f := range c.indexFaults {
		if rebuild {
			c.repair(&f, err)
		}
		c.note(f)
	}
	return ctx.Err()
}

func (c *archiveCheck) stage(what string) {
	if c.Progress != nil {
		c.Progress(what, 0)
	}
}

func (c *archiveCheck) logs(ctx context.Context) error {
	for row, err := range c.archive.Logs(ctx, nil) {
		if damaged(err) {
			c.note(record.Finding{Where: "archive", Problem: "the rest of the log can't be read: " + err.Error()})
			return nil
		} else if err != nil {
			return err
		}
		c.count(row.Sum != 0, "the archive's log", 0)
		problem := row.Check()
		if problem == nil {
			continue
		} else if !damaged(problem) {
			return problem
		}
		spare, err := c.Hot.Dump.EntryValue(ctx, row.ID, row.Fence, row.Kind)
		if err != nil {
			return err
		}
		f := record.Finding{Where: "archive", ID: row.ID, Problem: problem.Error()}
		mended, ok := row.Mended(spare)
		if !ok && c.AcceptLoss {
			mended, ok = row.GivenUp(), true
		}
		if ok && !c.DryRun {
			c.repair(&f, c.archive.Rewrite(ctx, nil, []cold.LogRow{mended}))
		}
		c.note(f)
	}
	return nil
}
