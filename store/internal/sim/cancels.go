package sim

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem/store/internal/attempt"
	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/record"
)

const oneWins = "of a cancel and its payment exactly one wins"

func (k *key) cancelled() bool { return k.final != nil && k.final.State == record.Cancelled }

// giveUp cancels the key and asks where it stands, a few times, while its payments go on.
func (c *client) giveUp() {
	for range 1 + c.rand.IntN(3) {
		role, call := "cancel", (*attempt.Desk).Cancel
		if c.chance(0.3) {
			role, call = "status", (*attempt.Desk).Look
		}
		c.result.Requests++
		earlier := c.key.final
		_, res, err := c.send(role, func(t *task) (record.Result, error) {
			return call(t.desk(t.pair()), c.life, t.scope(c.key.request()))
		})
		switch {
		case err != nil:
		case earlier != nil && res.State != earlier.State:
			c.fail(c.key, oneWins, fmt.Sprintf("a key that was %v was said to be %q", earlier.State, res.State))
		case res.State == record.Cancelled && !c.key.cancelled(), res.State == 0 && role == "cancel":
			c.fail(c.key, oneWins, "a caller gave up a key that was not cancelled")
		case role == "cancel" && res.State != record.Cancelled:
			c.result.Seen["cancel that came too late"]++
		}
		c.sleep(pick(c.scheduler, 20*time.Millisecond, time.Second))
	}
}

var cancelCheck = &check{
	name: oneWins,
	changed: func(_ *world, c change) string {
		cancels := c.after != nil && c.after.State == record.Cancelled
		// The evictor writes a record again as it is, if the archive turns out to lack it.
		requeued := cancels && c.before != nil && bytes.Equal(codec.EncodeRecord(c.before), codec.EncodeRecord(c.after))
		return when(cancels && !requeued && (c.before != nil || c.key.effects > 0 && !c.key.workload.misjudged), "it was cancelled although it was taken")
	},
	effect: func(_ *world, k *key) string {
		return when(k.cancelled() && !k.workload.misjudged, "it took effect after it was cancelled")
	},
	answered: func(_ *world, a answer) string {
		return when(errors.Is(a.err, record.ErrCancelled) && !a.key.cancelled(), "a payment was refused for a cancel that never landed")
	},
}
