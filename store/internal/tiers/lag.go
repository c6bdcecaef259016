package tiers

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/state"
)

// maxLagSamples bounds what is remembered during an outage of the archive.
const maxLagSamples = 3600

// lag measures for how long a copy has lacked what its source has.
type lag struct {
	seconds atomic.Uint64
	// uncopied are samples of this process's finishes that the archive lacks, oldest first.
	uncopied []finishSample
	through  state.Position
}

type finishSample struct {
	position state.Position
	at       time.Time
}

// measure takes a through of 0 for an archive that did not answer.
func (l *lag) measure(finished, through state.Position) {
	l.through = cmp.Or(through, l.through)
	if n := len(l.uncopied); n == 0 || n < maxLagSamples && l.uncopied[n-1].position < finished {
		l.uncopied = append(l.uncopied, finishSample{finished, time.Now()})
	}
	l.uncopied = slices.DeleteFunc(l.uncopied, func(s finishSample) bool { return s.position <= l.through })
	var age time.Duration
	if len(l.uncopied) > 0 {
		age = time.Since(l.uncopied[0].at)
	}
	l.seconds.Store(math.Float64bits(age.Seconds()))
}
