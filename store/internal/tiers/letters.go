package tiers

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Up to these numbers, dead letters are counted or read for each caller, so the answer is
// exact. Past them the census answers.
const (
	maxCounted = 20000
	maxRead    = 2000
)

// CountLetters counts the dead letters of a store of this program's format. It reads no record.
func (r Reader) CountLetters(ctx context.Context) (int, error) {
	census, err := r.Hot.Figures.Census(ctx)
	if err != nil {
		return 0, err
	}
	if census != nil && census.All.Count > maxCounted {
		return census.All.Count, nil
	}
	n, err := r.Hot.Scans.CountLetters(ctx)
	return int(n), err
}

// OldestLetter returns the age of the oldest dead letter in the census, or 0 if it has none.
func (r Reader) OldestLetter(ctx context.Context) (time.Duration, error) {
	census, err := r.Hot.Figures.Census(ctx)
	if census == nil || census.Earliest.IsZero() {
		return 0, err
	}
	return max(0, r.Now().Sub(census.Earliest)), nil
}

// DeadLetters is store.Store.DeadLetters.
func (r Reader) DeadLetters(ctx context.Context, cause string) (sum record.DeadLetters, err error) {
	census, err := r.Hot.Figures.Census(ctx)
	if census != nil && census.All.Count > maxRead {
		sum.CountedAt = census.At
	} else if err == nil {
		census, err = r.takeCensus(ctx)
	}
	if err != nil {
		return sum, state.Unavailable(err)
	}
	sum.Total, sum.ByAge, sum.ByCause = census.All.Count, census.ByAge, []record.Group{}
	var wanted state.Cohort
	if cause == "" {
		wanted = census.All
	}
	for _, group := range census.ByCause {
		if sum.ByCause = append(sum.ByCause, group.Group); group.Name == cause {
			wanted = group
		}
	}
	sum.Matching, sum.Oldest = wanted.Count, make([]record.Record, len(wanted.Oldest))
	var reads errgroup.Group
	reads.SetLimit(hot.MaxOps)
	for i, id := range wanted.Oldest {
		reads.Go(func() error {
			found, err := r.Hot.Records.Read(ctx, id)
			if found != nil {
				sum.Oldest[i] = found.Record
			}
			return err
		})
	}
	err = reads.Wait()
	sum.Oldest = slices.DeleteFunc(sum.Oldest, func(r record.Record) bool { return !r.IsDeadLetter() })
	return sum, state.Unavailable(err)
}

func (r Reader) takeCensus(ctx context.Context) (*state.Census, error) {
	letters := tally{}
	for open, err := range r.Hot.Scans.Open(ctx, nil) {
		if err != nil {
			return nil, err
		}
		if open.IsDeadLetter() {
			letters[open.ID] = talliedOf(open, 0)
		}
	}
	return letters.sum(r.Now(), maxOldest), nil
}
