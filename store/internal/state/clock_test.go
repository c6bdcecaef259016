package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAClockKeepsItsSayForOneToTwoRetentions(t *testing.T) {
	const retention, month = 100 * time.Hour, 720 * time.Hour
	start := time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC)
	for _, age := range []time.Duration{0, retention / 2, retention - time.Hour} {
		// Either the first clock was slow, or the one that follows it is fast.
		c := Clocks{Current: start, Previous: start, Age: age}
		for passed := time.Hour; passed <= 2*retention; passed += time.Hour {
			c = c.After(time.Hour, retention, start.Add(month+passed))
			if passed <= retention {
				assert.Equal(t, start.Add(passed), c.Slowest())
			}
		}
		assert.Equal(t, start.Add(month+2*retention), c.Slowest())
	}
}

func TestFencesFollowTheClockAndNeverFall(t *testing.T) {
	now := time.UnixMicro(1_800_000_000_000_000)
	s := Settings{Base: 1000}
	s.RaiseFences(1056, now)
	assert.EqualValues(t, now.UnixMicro(), s.FenceAt(1056))
	for _, wrong := range []time.Time{now.Add(-time.Hour), {}, now.AddDate(300, 0, 0)} {
		s.RaiseFences(1057, wrong)
		assert.EqualValues(t, now.UnixMicro()+1, s.FenceAt(1057))
	}
}
