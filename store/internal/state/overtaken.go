package state

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/idem/idem/store/record"
)

// A run that has lost its flow may still send a step's result. That is a sign of a second effect
// only if the run began that step, and another has begun it since. From any other run it is a
// look-up's finding, or a copy of the stored result. A flow therefore remembers who was overtaken.

// maxOvertaken bounds how many runs a step remembers. The earliest are the least likely to answer.
const maxOvertaken = 32

// Beginner stands for a run as the beginner of one step.
type Beginner [8]byte

func beginnerOf(token Token, step string) Beginner {
	sum := sha256.Sum256(append(token[:], step...))
	return Beginner(sum[:len(Beginner{})])
}

// overtakenBy returns the runs that have been overtaken at s once the run with a token begins it.
func (s *Step) overtakenBy(token Token) []Beginner {
	if s.Beginnings == 0 {
		return nil
	}
	next := beginnerOf(token, s.Name)
	runs := slices.DeleteFunc(append(slices.Clone(s.Overtaken), beginnerOf(s.Token, s.Name)), func(b Beginner) bool { return b == next })
	return runs[max(0, len(runs)-maxOvertaken):]
}

// overtaken returns the runs that have been overtaken at any of the flow's steps.
func (f *Flow) overtaken() []Beginner {
	runs := slices.Clone(f.Record.Overtaken)
	for _, s := range f.Steps {
		runs = append(runs, s.Overtaken...)
	}
	return runs
}

// MayConflict reports whether the verdict could be a second success, if it comes late.
func (d *StepDecision) MayConflict() bool {
	return d.Outcome == record.Executed && (!d.Local || d.Began != 0)
}

// LateNote returns the log entry for a verdict from a run that has lost the flow f, or nil.
func LateNote(f *Flow, token Token, d StepDecision) *Entry {
	if !d.MayConflict() || f.Record == nil {
		return nil
	}
	steps := f.Summary()
	i := slices.IndexFunc(steps, func(s record.Step) bool { return s.Name == d.Name })
	if i < 0 {
		return nil
	}
	// A local run needs no step to remember it, so it is noticed even if the steps were lost.
	overtaken := d.Began != 0 && d.Began < steps[i].Fence || slices.Contains(f.overtaken(), beginnerOf(token, d.Name))
	if !overtaken {
		return nil
	}
	note := &Entry{Kind: record.LogConflict, Signature: d.Signature, Attempt: *f.Record}
	note.Reason = fmt.Sprintf("step %q succeeded after another run had begun it again, so it may have run twice", d.Name)
	if steps[i].Rerun {
		note.Kind, note.Reason = record.LogStepLate, fmt.Sprintf("step %q answered after a rerun had begun it again", d.Name)
	}
	note.Attempt.Fence = steps[i].Fence
	return note
}
