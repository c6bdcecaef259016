//go:build unix

package faults

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/time/rate"
)

const (
	// quickAnswer is more than a fresh key takes if it meets no queue.
	quickAnswer = 200 * time.Millisecond
	// jammedAfter is longer than a fault stops the payments of every instance.
	jammedAfter = 6 * time.Second
)

// pace is the rate of new payments. It holds through a fault, and drops only on a machine that is
// too slow for it. There the retries of refused clients would keep etcd from ever recovering.
type pace struct {
	*rate.Limiter
	full rate.Limit
	// lastQuick is when a fresh key last got a quick answer.
	lastQuick atomic.Int64
}

func (p *pace) note(c call) {
	if c.outcome == answered && c.to-c.from < quickAnswer {
		p.lastQuick.Store(int64(c.to))
	}
}

// begin sets the full rate, and adjusts it once a second until ctx ends.
func (p *pace) begin(ctx context.Context, perSecond float64) {
	p.full = rate.Limit(perSecond)
	p.Limiter = rate.NewLimiter(p.full, 8)
	p.lastQuick.Store(int64(now()))
	go func() {
		for ticks := time.Tick(time.Second); ctx.Err() == nil; <-ticks {
			p.adjust(now())
		}
	}()
}

func (p *pace) adjust(at time.Duration) {
	if at-time.Duration(p.lastQuick.Load()) > jammedAfter {
		p.SetLimit(max(p.Limit()*3/4, p.full/16))
	} else {
		p.SetLimit(min(p.Limit()+p.full/16, p.full))
	}
}

func TestThePaceOutlastsAFaultAndYieldsToAJam(t *testing.T) {
	p := pace{Limiter: rate.NewLimiter(64, 1), full: 64}
	p.adjust(jammedAfter)
	assert.EqualValues(t, 64, p.Limit())

	later := 2 * jammedAfter
	p.note(call{outcome: refused, from: later, to: later})
	p.note(call{outcome: answered, from: later - quickAnswer, to: later})
	p.adjust(later)
	assert.EqualValues(t, 48, p.Limit())
	for range 20 {
		p.adjust(later)
	}
	assert.EqualValues(t, 4, p.Limit(), "some payments go on, to show the end of the jam")

	p.note(call{outcome: answered, from: later, to: later})
	p.adjust(later)
	assert.EqualValues(t, 8, p.Limit())
}
