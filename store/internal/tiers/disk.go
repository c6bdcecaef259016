package tiers

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
)

const (
	// diskReserve is what a disk keeps free for open work, since etcd dies when a write
	// fails. It has room for one more segment of etcd's log and a full log of SQLite's, which
	// are 64 MiB each, and as much again for their databases to grow.
	diskReserve = 192 << 20
	// diskCopies is how many times a response is written: to a log and a database in each tier.
	diskCopies = 4
)

// Disk is what this process knows of the file systems that hold the store's files.
type Disk struct {
	dirs []string
	// room knows how many bytes the work that is under way will still store.
	room    *Room
	fullest atomic.Pointer[diskReading]
}

type diskReading struct {
	dir string
	// free is what a process without privileges may still write.
	used, free, reserve int64
}

// share reaches 1 when only the reserve is left.
func (r *diskReading) share() float64 { return float64(r.used+r.reserve) / float64(r.used+r.free+1) }

// NewDisk watches the archive's directory, if it has one, and etcd's, which may be empty.
func NewDisk(p *Pair, etcdDir string, room *Room) *Disk {
	d := &Disk{dirs: []string{etcdDir}, room: room}
	if p.Cold.Keeps() {
		d.dirs = append(d.dirs, p.Cold.Rows().Dir())
	}
	return d
}

// Measure takes a new reading. A directory that can't be measured is passed over.
func (d *Disk) Measure(context.Context) {
	var fullest *diskReading
	reserve := int64(diskReserve)
	if last := d.room.reading.Load(); last != nil {
		reserve += diskCopies * last.reserved
	}
	for _, dir := range d.dirs {
		used, free, err := diskSpace(dir)
		next := &diskReading{dir, used, free, reserve}
		// Some file systems report no size at all.
		if err == nil && used+free > 0 && (fullest == nil || next.share() > fullest.share()) {
			fullest = next
		}
	}
	d.fullest.Store(fullest)
}

// Check returns why a disk has no room for a new key, or nil.
func (d *Disk) Check() error {
	if r := d.fullest.Load(); r != nil && r.free < r.reserve {
		return fmt.Errorf("the disk of %s is nearly full, with %d MiB free and %d MiB needed to finish open work: free some space", r.dir, r.free>>20, r.reserve>>20)
	}
	return nil
}

// Used is the share of the fullest disk that is in use or reserved, or NaN if none is watched.
func (d *Disk) Used() float64 {
	if r := d.fullest.Load(); r != nil {
		return r.share()
	}
	return math.NaN()
}
