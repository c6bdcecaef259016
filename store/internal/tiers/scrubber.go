package tiers

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/record"
)

const (
	// After each step, a background check rests this many times as long as the step took,
	// up to maxScrubRest. So it takes about 2% of a core.
	scrubRest    = 50
	maxScrubRest = 5 * time.Second
	// recheckAfter is the longest wait before a process's first check, and after one that
	// failed or left damage, so that the metric soon shows what an operator has settled.
	recheckAfter = time.Minute
	// Summaries speed listings up, so they are made faster than checks.
	summaryRest     = 4
	summaryInterval = time.Second
)

// Scrubber is the elected job that checks the store slowly, over and over, and repairs what
// it can. It also keeps the archive's summaries for time filters up to date.
type Scrubber struct {
	Pair *Pair
	// Interval is the pause between two checks.
	Interval time.Duration

	damaged, repaired atomic.Int64
}

// Damaged is how many damaged values the current or the last check could not repair. It is
// 0 in a process that does not have the job.
func (s *Scrubber) Damaged() float64 { return float64(s.damaged.Load()) }

// Repaired is how many values this process has repaired.
func (s *Scrubber) Repaired() float64 { return float64(s.repaired.Load()) }

// Run does the job until ctx ends.
func (s *Scrubber) Run(ctx context.Context) error {
	defer s.damaged.Store(0)
	var jobs errgroup.Group
	if s.Pair.Cold.Keeps() {
		jobs.Go(func() error { return s.summarize(ctx) })
	}
	for pause := min(s.Interval, recheckAfter); retry.Sleep(ctx, pause); {
		err := s.pass(ctx)
		if err != nil && ctx.Err() == nil {
			s.Pair.Log.Warn("the background check stopped and will start again", "error", err)
		}
		if pause = s.Interval; err != nil || s.damaged.Load() > 0 {
			pause = min(s.Interval, recheckAfter)
		}
	}
	return jobs.Wait()
}

func (s *Scrubber) pass(ctx context.Context) error {
	c, rested := &check{Pair: s.Pair, background: true}, time.Now()
	c.Progress = func(string, float64) {
		retry.Sleep(ctx, min(scrubRest*time.Since(rested), maxScrubRest))
		rested = time.Now()
	}
	left := func() int64 { return int64(c.report.Damaged - c.report.Repaired) }
	c.found = func(f record.Finding) {
		if f.Repaired {
			s.repaired.Add(1)
		}
		s.damaged.Store(max(s.damaged.Load(), left()))
		if c.report.Damaged <= record.MaxFindings {
			s.Pair.Log.Error("found damage", "where", f.Where, "id", f.ID, "problem", f.Problem, "repaired", f.Repaired)
		}
	}
	err := c.run(ctx)
	if err == nil {
		s.damaged.Store(left())
	}
	return err
}

// summarize says nothing of a failure, which only leaves listings slower until the next try.
func (s *Scrubber) summarize(ctx context.Context) error {
	for {
		began, pause := time.Now(), summaryInterval
		if more, err := s.Pair.Cold.Rows().Summarize(ctx); more && err == nil {
			pause = min(summaryRest*time.Since(began), maxScrubRest)
		}
		if !retry.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}
