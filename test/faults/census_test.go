//go:build unix

package faults

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// census counts what the payments on one path, or on all, have been through.
type census struct {
	keys     int
	outcomes map[outcome]int
	// cancelsWon and cancelsLost count the keys that their caller tried to cancel.
	cancelsWon, cancelsLost int
	// acrossRoutes and acrossRules count the keys that were paid under one scoping, and replayed
	// under one that differs in that way.
	acrossRoutes, acrossRules int
}

// census covers the given paths.
func (l *load) census(paths ...string) census {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := census{outcomes: map[outcome]int{}}
	for _, p := range l.payments {
		if slices.Contains(paths, p.path) {
			n.add(l.calls[p.key])
		}
	}
	return n
}

func (n *census) add(calls []call) {
	n.keys++
	for _, c := range calls {
		n.outcomes[c.outcome]++
	}
	if has(calls, cancelled) {
		n.cancelsWon++
	} else if slices.ContainsFunc(calls, call.cancels) && (has(calls, replayed) || has(calls, tooLate)) {
		n.cancelsLost++
	}
	first := slices.IndexFunc(calls, func(c call) bool { return c.outcome == answered })
	if first < 0 {
		return
	}
	paid := calls[first].scoping
	if slices.ContainsFunc(calls, func(c call) bool { return c.outcome == replayed && c.scoping.route != paid.route }) {
		n.acrossRoutes++
	}
	if slices.ContainsFunc(calls, func(c call) bool { return c.outcome == replayed && c.scoping.auth != paid.auth }) {
		n.acrossRules++
	}
}

// tally counts the requests so far that had an outcome.
func (l *load) tally(o outcome) int { return l.census(paths...).outcomes[o] }

// checkVariety fails a run that lacked a kind of traffic. One in which nothing worked, or nothing
// broke, would prove nothing. It comes before the sweep, since that runs without faults.
func (l *load) checkVariety(t testing.TB) {
	all := l.census(paths...)
	t.Logf("outcomes under faults: %v", all.outcomes)
	assert.Greater(t, all.outcomes[answered], all.keys/4)
	for _, o := range []outcome{freed, refused, lost, twin, tooLate} {
		assert.Positive(t, all.outcomes[o], o)
	}
	for name, n := range map[string]census{"the gateway": l.census(ledgerPath, bankPath, payoutPath), "the key API": l.census(keyAPIPath)} {
		for _, o := range []outcome{answered, replayed, mismatch, inDoubt, cancelled} {
			assert.Positive(t, n.outcomes[o], "%s, through %s", o, name)
		}
		assert.Positive(t, n.cancelsWon, "cancels that won, through %s", name)
		assert.Positive(t, n.cancelsLost, "cancels that lost, through %s", name)
	}
	assert.Positive(t, l.census(ledgerPath, payoutPath).acrossRoutes, "replays under other routes")
	assert.Positive(t, l.census(payoutPath).acrossRules, "replays under another tenant rule")
}
