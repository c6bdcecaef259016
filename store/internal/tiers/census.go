package tiers

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Bounds of the census.
const (
	// After a count, the next waits censusRest times as long as it took, and at least
	// censusInterval. With no change one is made each agingInterval, for the ages.
	censusInterval = time.Second
	censusRest     = 40
	agingInterval  = time.Minute
	// publishedPerCause keeps the published census small.
	publishedPerCause = 20
)

// KeepCensus follows the dead letters and publishes their figures, until ctx ends.
func KeepCensus(ctx context.Context, p *Pair, room *Room) {
	for {
		c := &census{pair: p, room: room, letters: tally{}}
		group, running := errgroup.WithContext(ctx)
		group.Go(func() error { return p.Hot.Watches.Letters(running, c) })
		group.Go(func() error { return c.publish(running) })
		if err := group.Wait(); ctx.Err() == nil {
			p.Log.Warn("the count of dead letters stopped and will start again", "error", err)
		}
		if !retry.Sleep(ctx, censusInterval) {
			return
		}
	}
}

// census is a hot.Follower.
type census struct {
	pair *Pair
	room *Room

	mu      sync.Mutex
	letters tally
	pass    uint8
	// whole tells that a pass has ended, and published that nothing has changed since the last count.
	whole, published bool
}

func (c *census) Put(letter *state.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, next := c.letters[letter.ID], talliedOf(letter, c.pass)
	old.pass = c.pass
	c.letters[letter.ID], c.published = next, c.published && old == next
}

func (c *census) Drop(id record.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.letters, id)
	c.published = false
}

func (c *census) BeginPass() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pass++
}

func (c *census) EndPass() {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := len(c.letters)
	maps.DeleteFunc(c.letters, func(_ record.ID, letter tallied) bool { return letter.pass != c.pass })
	c.whole, c.published = true, c.published && len(c.letters) == before
}

func (c *census) publish(ctx context.Context) error {
	var last time.Time
	for rest := censusInterval; retry.Sleep(ctx, rest); {
		began := time.Now()
		sum, usage := c.count(time.Since(last) > agingInterval)
		if sum == nil {
			rest = censusInterval
			continue
		}
		last, rest = began, max(censusInterval, censusRest*time.Since(began))
		if c.pair.Hot.Figures.SaveCensus(ctx, sum, usage) != nil {
			last = time.Time{} // The next count makes up for it.
		}
	}
	return ctx.Err()
}

// count returns nil if there is nothing to publish.
func (c *census) count(anyway bool) (*state.Census, []state.Usage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.whole || c.published && !anyway {
		return nil, nil
	}
	c.published = true
	_, quota := c.room.taken()
	return c.letters.sum(c.pair.Now(), publishedPerCause), c.letters.usage(quota)
}
