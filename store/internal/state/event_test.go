package state

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/record"
)

func eventTypeOf(c Change) record.EventType {
	e, _ := EventOf(c)
	return e.Type
}

func TestAFlowThatNeededAnOperatorTellsOfItsDoubtAndItsEnd(t *testing.T) {
	s := newSaga(t)
	s.Input = make([]byte, 5000)
	s.begin(record.StepRequest{Name: "charge", MaxExecution: record.DefaultMaxExecution})
	s.Steps[0].NoLookup = true
	parked := Suspend(s.Flow, Decision{Signature: Signature{At: s.now}})
	assert.Equal(t, record.EventDeadLetter, eventTypeOf(parked))
	assert.Greater(t, parked.Next.Course.Bytes, 5000, "its tenant's share counts its input")
	s.apply(parked)

	settled, err := ResolveFlow(s.Flow, record.Resolution{Verdict: record.Verdict{Outcome: record.Executed}, By: "typed", Authenticated: "token"}, s.now, unsealed{})
	require.NoError(t, err)
	assert.Equal(t, "settled by token", settled.Flow.Step.Reason)
	s.apply(settled)

	s.take(Token{9})
	assert.Equal(t, record.EventFlowEnd, eventTypeOf(s.finish(Decision{Outcome: record.Executed, Signature: Signature{At: s.now}})))
	assert.Empty(t, eventTypeOf(newSaga(t).finish(Decision{Outcome: record.Executed, Signature: Signature{At: s.now}})), "a first run's caller hears of its end")
}

func TestFreeingASuspendedFlowIsAVerdictUnlessItsCallerDoesIt(t *testing.T) {
	s := newSaga(t)
	assert.Empty(t, eventTypeOf(Suspend(s.Flow, Decision{Remote: true})))
	s.Record.Owner, s.Input = 0, nil
	freed, err := ResolveFlow(s.Flow, record.Resolution{Verdict: record.Verdict{Outcome: record.NoEffect}, WholeFlow: true, Force: true}, s.now, unsealed{})
	require.NoError(t, err)
	assert.Equal(t, record.EventVerdict, eventTypeOf(freed))
}
