package tiers

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
)

// Bounds of one copy to the archive. A batch always ends with a whole position.
const (
	// Each commit rewrites index pages, so under load it waits up to maxCopyDelays
	// times, for as long as each wait brings busyCopyRows more.
	copyDelay     = 250 * time.Millisecond
	maxCopyDelays = 4
	busyCopyRows  = 128
	maxCopyRows   = 16384
	maxCopyBytes  = 16 << 20
	// fetchBytes is the aim for one read of the backlog.
	fetchBytes = 1 << 20
)

// copier adds the outbox to the archive, in the order of positions.
type copier struct {
	*shift
	room *Room
	// The batch that is being gathered.
	items                  []hot.Item
	size, erasures, delays int
}

func (c *copier) run(ctx context.Context, backlog []hot.Key, deliveries <-chan hot.Delivery) error {
	// Each read is sized by the one before, so that large responses can't time it out.
	for count := 4; len(backlog) > 0; {
		items, err := c.outbox.Fetch(ctx, backlog[:min(count, len(backlog))])
		if err == nil {
			err = c.gather(ctx, items)
		}
		if err != nil {
			return err
		}
		size := 1
		for _, item := range items {
			size += len(item.Bytes)
		}
		backlog, count = backlog[len(items):], min(hot.MaxOps, 1+len(items)*fetchBytes/size)
	}
	if err := c.flush(ctx); err != nil {
		return err
	}
	return c.follow(ctx, deliveries)
}

// follow copies what the watch brings. It ends when the watch does, as it will if its
// place in etcd's history has been compacted. The next shift then lists again.
func (c *copier) follow(ctx context.Context, deliveries <-chan hot.Delivery) error {
	const maxSilence = 2 * maxCutoffInterval
	silence := time.NewTimer(maxSilence)
	defer silence.Stop()
	var due <-chan time.Time
	for {
		silence.Reset(maxSilence) // Time that a slow copy took says nothing of the watch.
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-silence.C:
			// A full etcd takes no renewals, and would elect no successor.
			if !c.room.alarmed() {
				return hot.ErrWatchBroke
			}
		case d := <-deliveries:
			if d.Err != nil {
				return d.Err
			}
			if err := c.gather(ctx, d.Items); err != nil {
				return err
			}
			if due == nil && len(c.items) > 0 {
				due = time.After(copyDelay)
			}
		case <-due:
			if c.delays++; c.delays < maxCopyDelays && len(c.items) >= c.delays*busyCopyRows {
				due = time.After(copyDelay)
				continue
			}
			if err := c.flush(ctx); err != nil {
				return err
			}
			due = nil
		}
	}
}

// gather adds items to the batch, and copies it between two positions once it is full.
func (c *copier) gather(ctx context.Context, items []hot.Item) error {
	for _, item := range items {
		// An erasure takes several round trips to the archive, so a backlog of them would time a batch out.
		if n := len(c.items); (n >= maxCopyRows || c.size >= maxCopyBytes || c.erasures >= erasureBatch) && c.items[n-1].Position != item.Position {
			if err := c.flush(ctx); err != nil {
				return err
			}
		}
		c.items, c.size = append(c.items, item), c.size+len(item.Bytes)
		if item.IsErasure() {
			c.erasures++
		}
	}
	return nil
}

// flush copies the batch, and only then lets the evictor have it.
func (c *copier) flush(ctx context.Context) error {
	before := state.Position(c.through.Load())
	if n := len(c.items); n > 0 && c.items[n-1].Position > before && c.Cold.Keeps() {
		if err := c.copy(ctx, before, c.items[n-1].Key); err != nil {
			return err
		}
	}
	c.add(c.items, before)
	c.items, c.size, c.erasures, c.delays = nil, 0, 0, 0
	return nil
}

func (c *copier) copy(ctx context.Context, from state.Position, last hot.Key) error {
	// The offer goes first, so the archive is only ever ahead of it if etcd went back in
	// time. A failure is waited out here, since the evictor may be what makes room.
	for {
		err := c.outbox.Offer(ctx, last, from)
		if err == nil {
			break
		}
		if errors.Is(err, state.ErrSettingsChanged) || !retry.Sleep(ctx, copyDelay) {
			return err
		}
	}
	values := make([]codec.Value, 0, len(c.items))
	for _, item := range c.items {
		if item.Position > from {
			values = append(values, item.Value)
		}
	}
	if err := c.Cold.Copy(ctx, c.settings, from, last.Position, values); err != nil {
		return err
	}
	c.through.Store(int64(last.Position))
	return nil
}
