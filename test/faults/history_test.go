//go:build unix

package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

var epoch = time.Now()

// now is the one clock of a history.
func now() time.Duration { return time.Since(epoch) }

// outcome is what a client learned.
type outcome string

const (
	answered outcome = "answered" // the upstream's final answer, first hand
	replayed outcome = "replayed"
	mismatch outcome = "mismatch"
	inFlight outcome = "in flight"
	inDoubt  outcome = "in doubt"
	freed    outcome = "freed"   // the upstream did nothing
	refused  outcome = "refused" // idem started nothing
	lost     outcome = "lost"    // no answer
	twin     outcome = "twin"    // the key has a record under the other credential
	// cancelled is the answer to a cancel that won, and to each later request. One that lost is tooLate.
	cancelled, tooLate outcome = "cancelled", "too late"
	// unexpected is an answer that no fault excuses.
	unexpected outcome = "unexpected"
)

func (o outcome) final() bool { return o == answered || o == replayed }

// giveUp is the amount of a request that cancels its key.
const giveUp = 0

// call is one request and its answer.
type call struct {
	instance           string
	scoping            *scoping
	amount, credential int
	from, to           time.Duration
	outcome            outcome
	// private tells that its tenant was its credential, so a record that it made is not the other's.
	private bool
	// answer has the status, the headers that must replay, and the body.
	answer string
	// charge is the id in a final answer.
	charge string
}

func (c call) cancels() bool { return c.amount == giveUp }

func has(calls []call, o outcome) bool {
	return slices.ContainsFunc(calls, func(c call) bool { return c.outcome == o })
}

// charge is an effect at the upstream, made at some time between from and to.
type charge struct {
	id       string
	amount   int
	from, to time.Duration
}

// sent is the event of a request leaving its client. From then on it may claim the key.
type sent struct{ amount int }

type phase int

const (
	free phase = iota
	processing
	doubted
	finished
	givenUp
)

// keyState is the record of one key together with the truth at the upstream.
type keyState struct {
	phase  phase
	amount int
	// sent has bit n set once a request for amount n is on its way.
	sent           uint
	charge, answer string
}

// unseen returns every state that s can reach through transitions that no client sees.
func (s keyState) unseen() []keyState {
	states := []keyState{s}
	add := func(p phase, amount int) {
		next := s
		next.phase, next.amount = p, amount
		states = append(states, next)
	}
	switch {
	case s.phase == givenUp:
	case s.charge == "":
		// With no effect yet, the key can be freed, and then cancelled or claimed again.
		add(free, 0)
		if s.sent>>giveUp&1 == 1 {
			add(givenUp, 0)
		}
		for amount := 1; s.sent>>amount != 0; amount++ {
			if s.sent>>amount&1 == 1 {
				add(processing, amount)
				add(doubted, amount)
			}
		}
	case s.phase != finished:
		add(doubted, s.amount)
		add(finished, s.amount)
	}
	return states
}

// step returns the state after an event, if the event can happen in s.
func (s keyState) step(event any) (keyState, bool) {
	open := s.phase == processing || s.phase == doubted
	switch e := event.(type) {
	case sent:
		s.sent |= 1 << e.amount
		return s, true
	case charge:
		ok := open && s.amount == e.amount && s.charge == ""
		s.charge = e.id
		return s, ok
	case call:
		// A cancel has no payload, so it learns of a claim for any amount.
		same := s.amount == e.amount || e.cancels()
		switch e.outcome {
		case answered, replayed:
			ok := s.amount == e.amount && s.charge != "" && s.charge == e.charge && (s.answer == "" || s.answer == e.answer)
			s.answer = e.answer
			// A first answer may leave before its record is stored. A replay may not.
			return s, ok && (e.outcome == answered || s.phase == finished)
		case mismatch:
			return s, (open || s.phase == finished) && !same
		case inFlight:
			return s, s.phase == processing && same
		case inDoubt, freed:
			return s, open && same
		case twin:
			return s, open || s.phase == finished
		case cancelled:
			return s, s.phase == givenUp
		case tooLate:
			return s, s.phase == finished
		}
	}
	return s, false
}

var model = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{keyState{}} },
	Step: func(state, event, _ any) []any {
		var states []any
		for _, s := range state.(keyState).unseen() {
			if next, ok := s.step(event); ok {
				states = append(states, next)
			}
		}
		return states
	},
}).ToModel()

func linearizable(calls []call, charges []charge) bool {
	var ops []porcupine.Operation
	add := func(event any, from, to time.Duration) {
		ops = append(ops, porcupine.Operation{Input: event, Call: int64(from), Return: int64(to)})
	}
	for _, c := range calls {
		add(sent{c.amount}, c.from, c.from)
		if c.outcome != refused && c.outcome != lost {
			add(c, c.from, c.to)
		}
	}
	for _, c := range charges {
		add(c, c.from, c.to)
	}
	return porcupine.CheckOperationsTimeout(model, ops, patience) == porcupine.Ok
}

// The kinds of violation.
const (
	doubleCharge    = "double charge"
	chargedAnyway   = "cancelled and charged"
	missingCharge   = "answer without its charge"
	changedAnswer   = "changed answer"
	leakedAnswer    = "answer shown to another tenant"
	strangeAnswer   = "unexpected answer"
	notLinearizable = "not linearizable"
)

// judge returns the keys at fault, by kind of violation.
func judge(calls map[string][]call, charges map[string][]charge) map[string][]string {
	violations := map[string][]string{}
	for _, key := range slices.Sorted(maps.Keys(calls)) {
		found, answer := map[string]bool{}, ""
		found[doubleCharge] = len(charges[key]) > 1
		found[chargedAnyway] = len(charges[key]) > 0 && has(calls[key], cancelled)
		found[strangeAnswer] = has(calls[key], unexpected)
		found[notLinearizable] = !linearizable(calls[key], charges[key])
		for _, c := range calls[key] {
			if !c.outcome.final() {
				continue
			}
			booked := slices.ContainsFunc(charges[key], func(ch charge) bool { return ch.id == c.charge && ch.amount == c.amount })
			found[missingCharge] = found[missingCharge] || !booked
			found[changedAnswer] = found[changedAnswer] || answer != "" && answer != c.answer
			found[leakedAnswer] = found[leakedAnswer] || leaked(c, calls[key])
			answer = c.answer
		}
		for kind, yes := range found {
			if yes {
				violations[kind] = append(violations[kind], key)
			}
		}
	}
	return violations
}

// leaked reports whether c made a private record, whose answer the other credential got.
func leaked(c call, calls []call) bool {
	return c.private && c.outcome == answered && slices.ContainsFunc(calls, func(other call) bool {
		return other.credential != c.credential && (other.outcome.final() || other.outcome == tooLate)
	})
}

// describe writes one key's history for a person. A cancel shows as the amount 0.
func describe(calls []call, charges []charge) string {
	var text strings.Builder
	for _, c := range calls {
		fmt.Fprintf(&text, "  %.4f-%.4f s  %-9s  %+v  amount %d  credential %d  %-10s  %.200q\n",
			c.from.Seconds(), c.to.Seconds(), c.instance, *c.scoping, c.amount, c.credential, c.outcome, c.answer)
	}
	for _, c := range charges {
		fmt.Fprintf(&text, "  %.4f s  charge %s of %d\n", c.from.Seconds(), c.id, c.amount)
	}
	return text.String()
}
