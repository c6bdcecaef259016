package outage

import "time"

// trials decides which keys are sent although the probe fails.
//
// A busy sender whose own requests all fail would take every trial, and the probe would
// never be found out. So senders that have failed take turns apart from the others.
type trials struct {
	failed             map[Sender]bool
	next, nextOfFailed time.Time
}

func (t *trials) begin(first time.Time) { t.next, t.nextOfFailed = first, first }

func (t *trials) noteFailure(sender Sender) {
	if len(t.failed) < maxFailedSenders {
		t.failed[sender] = true
	}
}

// take reports whether it is the sender's turn, and uses that up.
func (t *trials) take(sender Sender, now time.Time) bool {
	next := &t.next
	if t.failed[sender] {
		next = &t.nextOfFailed
	}
	if now.Before(*next) {
		return false
	}
	*next = now.Add(trialPause)
	return true
}
