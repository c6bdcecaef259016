package recovery

import (
	"sync"
	"time"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
)

// The pauses between questions about one dead letter.
const (
	firstAskPause = 500 * time.Millisecond
	maxAskPause   = 5 * time.Minute
)

// docket says when to ask about each dead letter of one reconciler.
type docket struct {
	mu    sync.Mutex
	cases map[state.Attempt]*inquiry
	// added signals that there may be new cases.
	added chan struct{}
}

// inquiry is what is remembered of one dead letter. Its times are on this process's
// monotonic clock. While asking is set, only the goroutine that asks touches it.
type inquiry struct {
	letter    *state.Record
	seen, due time.Time
	asking    bool
	pauses    *retry.Pauses
}

func newDocket() *docket { return &docket{added: make(chan struct{}, 1)} }

// replace takes the dead letters that there are now.
func (d *docket) replace(letters []*state.Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	cases, now := make(map[state.Attempt]*inquiry, len(letters)), time.Now()
	for _, letter := range letters {
		c := d.cases[letter.Attempt()]
		if c == nil {
			c = &inquiry{letter: letter, seen: now, due: now, pauses: retry.NewPauses(firstAskPause, maxAskPause)}
		} else if !c.asking && letter.NoEffectWait() < c.letter.NoEffectWait() {
			// Its attempt has ended, and need not be waited for as long.
			c.letter, c.due = letter, now
		}
		cases[letter.Attempt()] = c
	}
	d.cases = cases
	select {
	case d.added <- struct{}{}:
	default:
	}
}

// takeDue returns the cases to ask about now, those never asked about first.
func (d *docket) takeDue() []*inquiry {
	d.mu.Lock()
	defer d.mu.Unlock()
	var fresh, again []*inquiry
	now := time.Now()
	for _, c := range d.cases {
		switch {
		case c.asking || c.due.After(now):
		case c.due.Equal(c.seen):
			fresh = append(fresh, c)
		default:
			again = append(again, c)
		}
	}
	// A short round lets a new dead letter pass thousands that stay pending.
	due := append(fresh, again...)
	due = due[:min(len(due), 8*maxQuestions)]
	for _, c := range due {
		c.asking = true
	}
	return due
}

func (d *docket) reschedule(c *inquiry, ruling state.Ruling) {
	pause := c.pauses.NextBackOff()
	switch ruling {
	case state.Believed:
		pause = maxAskPause // The next sweep drops it.
	case state.TooEarly:
		pause = min(pause, c.letter.NoEffectWait()-time.Since(c.seen))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c.asking, c.due = false, time.Now().Add(pause)
}
