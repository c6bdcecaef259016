package tiers

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
)

// RoomInterval is how often to call Room.Measure.
const RoomInterval = 250 * time.Millisecond

// maxReadingAge is how long a reading is used while no newer one can be had.
const maxReadingAge = 10 * time.Second

// Shares of etcd's quota. Between the first two the hot window shrinks to nothing.
// Past the third, new keys are refused, which leaves the rest for open work.
const (
	shrinkFrom = 0.3
	shrinkTo   = 0.5
	refuseFrom = 0.8
	// From passFrom on, eviction no longer waits for a replica. A tenant may be refused soon after.
	passFrom = 0.65
	// The quota applies to the file, whose free pages may be too scattered to use. So
	// the file's size counts too, from this share on, while eviction has work to do.
	refuseFileFrom = 0.9
)

// Room is what this process knows of etcd's quota.
type Room struct {
	pair *Pair
	// open counts this process's unfinished attempts.
	open    func() int
	reading atomic.Pointer[reading]
	// typical is a moving mean of responses' sizes, which open attempts are expected to match.
	typical atomic.Int64
	// forTenants is set aside for the open work of tenants whose responses are large.
	forTenants atomic.Int64

	// Only Measure uses these. recent is about a second's worth of this process's writes.
	warned          bool
	written, recent int64
}

type reading struct {
	hot.Space
	at time.Time
	// reserved is set aside for open attempts, and for writes that etcd's figure lacks yet.
	reserved int64
	// written is hot.Records.BytesWritten at the time.
	written int64
}

// NewRoom returns a room that has no reading yet.
func NewRoom(p *Pair, open func() int) *Room { return &Room{pair: p, open: open} }

// NoteResponse takes the stored size of one more response.
func (r *Room) NoteResponse(size int) { r.typical.Add((int64(size) - r.typical.Load()) / 16) }

// Check returns why etcd has no room for a new key, or nil.
func (r *Room) Check() error {
	last := r.reading.Load()
	if last == nil {
		return nil
	}
	since := r.pair.Hot.Records.BytesWritten() - last.written + r.forTenants.Load()
	past := func(bytes int64, share float64) bool {
		return float64(bytes+last.reserved+since) > share*float64(last.Quota)
	}
	switch {
	case last.Alarm:
		return fmt.Errorf("%w, and has raised its NOSPACE alarm", state.ErrFull)
	case past(last.InUse, refuseFrom), past(last.Size, refuseFileFrom) && past(last.InUse, shrinkTo):
		return fmt.Errorf("etcd is nearly full, with %d of its %d bytes in use: check that it compacts and that the archive keeps up, or raise its quota",
			last.InUse, last.Quota)
	}
	return nil
}

// Used is the share of the quota that is in use, or NaN if that is not known.
func (r *Room) Used() float64 {
	if last := r.reading.Load(); last != nil {
		return float64(last.InUse) / float64(last.Quota)
	}
	return math.NaN()
}

// taken returns the bytes that are in use or spoken for, and the quota. Both are 0 if they
// are not known.
func (r *Room) taken() (bytes, quota int64) {
	last := r.reading.Load()
	if last == nil {
		return 0, 0
	}
	return last.InUse + last.reserved + r.pair.Hot.Records.BytesWritten() - last.written + r.forTenants.Load(), last.Quota
}

// pressed reports whether new keys are refused for lack of room, or are about to be.
func (r *Room) pressed() bool {
	bytes, quota := r.taken()
	return float64(bytes) > passFrom*float64(quota) || errors.Is(r.Check(), state.ErrFull) || r.Check() != nil && r.Used() > shrinkTo
}

// slack is 1 while etcd has plenty of room, and falls to 0 as it fills.
func (r *Room) slack() float64 {
	used := r.Used()
	if math.IsNaN(used) {
		return 1
	}
	return min(1, max(0, (shrinkTo-used)/(shrinkTo-shrinkFrom)))
}

func (r *Room) alarmed() bool {
	last := r.reading.Load()
	return last != nil && last.Alarm
}

// Measure takes a new reading. Only one goroutine calls it.
func (r *Room) Measure(ctx context.Context) {
	written := r.pair.Hot.Records.BytesWritten()
	r.recent, r.written = r.recent-r.recent/4+written-r.written, written
	space, err := r.pair.Hot.Cluster.Space(ctx)
	if errors.Is(err, hot.ErrSpaceHidden) && !r.warned {
		r.warned = true
		r.pair.Log.Warn("this etcd user may not read etcd's size, so idem can't slow down near the quota: alert on etcd's own metrics")
	}
	if err != nil {
		// Writes add to an old reading and nothing takes from it, so it can't be kept.
		if old := r.reading.Load(); old != nil && time.Since(old.at) > maxReadingAge {
			r.reading.Store(nil)
		}
		return
	}
	r.reading.Store(&reading{Space: space, at: time.Now(), reserved: r.recent + r.typical.Load()*int64(r.open()), written: written})
	if r.Check() != nil {
		// etcd updates its figure only when it commits. With every claim refused there
		// would be no commit, and the room that a compaction makes would never show.
		_ = r.pair.Hot.Marks.Touch(ctx)
	}
}
