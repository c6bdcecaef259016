package attempt

import (
	"sync"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// flights lets one request per id go to the store while its duplicates in this
// process wait for what it finds.
type flights struct {
	mu   sync.Mutex
	byID map[record.ID]*flight
}

type flight struct {
	found *state.Record
	done  chan struct{}
}

func (fs *flights) join(id record.ID) (f *flight, leads bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f = fs.byID[id]; f != nil {
		return f, false
	}
	if fs.byID == nil {
		fs.byID = map[record.ID]*flight{}
	}
	f = &flight{done: make(chan struct{})}
	fs.byID[id] = f
	return f, true
}

func (fs *flights) land(id record.ID, f *flight, found *state.Record) {
	fs.mu.Lock()
	delete(fs.byID, id)
	fs.mu.Unlock()
	f.found = found
	close(f.done)
}

// await returns what the flight's leader found, or nil if it found nothing in time.
func (f *flight) await(giveUp time.Time) *state.Record {
	select {
	case <-f.done:
		return f.found
	case <-time.After(time.Until(giveUp)):
		return nil
	}
}
