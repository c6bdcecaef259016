package recovery

import (
	"container/heap"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// The pauses between questions about one dead letter.
const (
	firstAskPause = 500 * time.Millisecond
	maxAskPause   = 5 * time.Minute
)

// docket says when to ask about each dead letter of one reconciler. It is a hot.Follower.
// It holds no record, so a million cases take about 150 MB.
type docket struct {
	reconciler record.Reconciler
	// epoch is what the cases' times count from, on this process's monotonic clock.
	epoch time.Time
	// added signals that a case may be due.
	added chan struct{}

	mu    sync.Mutex
	cases map[record.ID]*inquiry
	queue queue
	pass  uint8
}

// inquiry is what is remembered of one dead letter. Its attempt and seen never change.
type inquiry struct {
	attempt   state.Attempt
	seen, due time.Duration
	// wait is the dead letter's NoEffectWait.
	wait, pause time.Duration
	// place is its index in the queue, or -1 while it is being asked about.
	place int
	pass  uint8
}

func newDocket(reconciler record.Reconciler) *docket {
	return &docket{reconciler: reconciler, epoch: time.Now(), added: make(chan struct{}, 1), cases: map[record.ID]*inquiry{}}
}

func (d *docket) Put(letter *state.Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c, now := d.cases[letter.ID], time.Since(d.epoch)
	switch {
	case !state.Concerns(d.reconciler, letter):
		d.remove(letter.ID)
		return
	case c == nil || c.attempt != letter.Attempt():
		d.remove(letter.ID)
		// The newest goes first, so that it passes a backlog and the thousands that stay pending.
		c = &inquiry{attempt: letter.Attempt(), seen: now, due: -now, wait: letter.NoEffectWait(), pause: firstAskPause}
		d.cases[letter.ID] = c
		heap.Push(&d.queue, c)
	case letter.NoEffectWait() < c.wait:
		// Its attempt has ended, and need not be waited for as long.
		if c.wait = letter.NoEffectWait(); c.place >= 0 {
			c.due = min(c.due, now)
			heap.Fix(&d.queue, c.place)
		}
	}
	c.pass = d.pass
	select {
	case d.added <- struct{}{}:
	default:
	}
}

func (d *docket) Drop(id record.ID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.remove(id)
}

func (d *docket) remove(id record.ID) {
	if c := d.cases[id]; c != nil && c.place >= 0 {
		heap.Remove(&d.queue, c.place)
	}
	delete(d.cases, id)
}

func (d *docket) BeginPass() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pass++
}

func (d *docket) EndPass() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, c := range d.cases {
		if c.pass != d.pass {
			d.remove(id)
		}
	}
}

// takeDue returns the next case to ask about, or nil. The caller reschedules it.
func (d *docket) takeDue() *inquiry {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.queue) == 0 || d.queue[0].due > time.Since(d.epoch) {
		return nil
	}
	return heap.Pop(&d.queue).(*inquiry)
}

func (d *docket) reschedule(c *inquiry, ruling state.Ruling) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cases[c.attempt.ID] != c {
		return
	}
	now := time.Since(d.epoch)
	c.due, c.pause = now+c.pause/2+rand.N(c.pause), min(c.pause*3/2, maxAskPause)
	if ruling == state.TooEarly {
		c.due = min(c.due, c.seen+c.wait)
	}
	heap.Push(&d.queue, c)
}

// queue is a heap of cases, by when they are due.
type queue []*inquiry

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].due < q[j].due }

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].place, q[j].place = i, j
}

func (q *queue) Push(x any) {
	c := x.(*inquiry)
	c.place, *q = len(*q), append(*q, c)
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	c := (*q)[last]
	c.place, (*q)[last], *q = -1, nil, (*q)[:last]
	return c
}
