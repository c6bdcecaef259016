package tiers

import (
	"context"
	"time"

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
	sum.Matching = wanted.Count
	sum.Oldest, err = r.readLetters(ctx, wanted.Oldest)
	return sum, state.Unavailable(err)
}

// readLetters returns the records of those ids that are dead letters now, in their order.
func (r Reader) readLetters(ctx context.Context, ids []record.ID) ([]record.Record, error) {
	found, err := readEach(ctx, hot.MaxOps, ids, func(ctx context.Context, id record.ID) (*state.Record, error) {
		found, err := r.inEtcd(ctx, id)
		if damaged(err) {
			return nil, nil // It is a finished one.
		}
		return found, err
	})
	letters := make([]record.Record, 0, len(found))
	for _, letter := range found {
		if letter != nil && letter.IsDeadLetter() {
			letters = append(letters, letter.Record)
		}
	}
	return letters, err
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
