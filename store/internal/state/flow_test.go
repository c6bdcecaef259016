package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/record"
)

// saga takes one flow through its decisions, with no store and on a clock of its own.
type saga struct {
	*testing.T
	*Flow
	now   time.Time
	token Token
	log   []*Entry
}

type unsealed struct{}

func (unsealed) Seal(_ record.ID, r *record.Response, _ bool) []byte { return r.Body }

func newSaga(t *testing.T) *saga {
	r := attemptAt(1, func(r *Record) { r.Flow, r.Course.Runs, r.Owner = "checkout", 1, 7 })
	return &saga{T: t, Flow: &Flow{Record: r, Input: []byte{}}, now: r.StartedAt, token: r.Token}
}

func (s *saga) apply(c Change) {
	if c.Log != nil {
		s.log = append(s.log, c.Log)
	}
	if c.Flow != nil {
		s.Flow = s.After(c, c.Next, s.At+1)
	}
}

func (s *saga) move(m StepMove) StepMove {
	if m.Timer > 0 {
		m.Change.Flow.Step.Timer = int64(s.At) + 1
	}
	s.apply(m.Change)
	return m
}

func (s *saga) begin(req record.StepRequest) record.StepAnswer {
	m := s.move(BeginStep(s.Flow, s.token, req, s.now))
	require.NoError(s, m.Err)
	return m.Answer
}

// end gives a verdict as the key API does, which knows the run only by its token.
func (s *saga) end(name string, v record.StepVerdict) StepMove {
	return s.move(EndStep(s.Flow, s.token, DecideStep(s.Record.ID, name, v, "", s.now, unsealed{})))
}

func (s *saga) lookUp(name string) {
	_, ticket := s.Timer(name)
	require.NoError(s, s.end(name, record.StepVerdict{Outcome: record.NoEffect, Ticket: ticket}).Err)
}

func (s *saga) stop() { s.apply(Suspend(s.Flow, Decision{Signature: Signature{At: s.now}})) }

// take hands the flow to a new run, now.
func (s *saga) take(token Token) {
	require.True(s, s.Record.Resumable())
	retry := *s.Record
	retry.State, retry.Token, retry.Owner, retry.StartedAt = record.Processing, token, 7, s.now
	retry.Fence++
	s.Record, s.token = resume(s.Record, &retry).Next, token
}

func (s *saga) takeAfresh() { s.take(Token{0xff, byte(s.Record.Course.Runs)}) }

func (s *saga) resolve(res record.Resolution) error {
	c, err := ResolveFlow(s.Flow, res, s.now, unsealed{})
	s.apply(c)
	return err
}

var (
	stepA     = record.StepRequest{Name: "a", MaxExecution: time.Second}
	unwatched = record.StepRequest{Name: "a", NoLookup: true}
	stepRan   = record.StepVerdict{Outcome: record.Executed, Result: []byte("1")}
	notNow    = record.StepVerdict{Outcome: record.NoEffect}
)

func TestRunsWithNoProgressEndInADeadLetter(t *testing.T) {
	const allPauses = 511750*time.Millisecond + 6*maxResumePause // 11 that double, and 6 of the longest
	for name, c := range map[string]struct {
		run  func(*saga)
		runs int
		took time.Duration
	}{
		"not now": {func(s *saga) { s.begin(stepA); s.end("a", notNow); s.stop() }, maxStalls, allPauses},
		"not now, after the run's deadline": {
			func(s *saga) { s.begin(unwatched); s.stop(); s.end("a", notNow) }, maxStalls, allPauses,
		},
		"not now, late, with a look-up": {func(s *saga) { s.begin(stepA); s.stop(); s.end("a", notNow) }, maxStalls, allPauses},
		"a failure after a stored step": {
			func(s *saga) { s.begin(stepA); s.end("a", stepRan); s.stop() }, maxStalls + 1, allPauses,
		},
		"a provider that always times out, and has nothing": {func(s *saga) {
			if s.begin(stepA).InDoubt {
				s.lookUp("a")
				s.begin(stepA)
			}
			s.end("a", record.StepVerdict{})
			s.begin(stepA)
			s.stop()
		}, maxStalls, allPauses},
		"a wait that is longer than all the pauses": {func(s *saga) {
			s.Record.MaxExecution = time.Hour
			s.begin(record.StepRequest{Name: "a"})
			s.stop()
		}, 23, 250*time.Millisecond + time.Hour + timerMargin},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSaga(t)
			started := s.now
			for c.run(s); !s.Record.IsDeadLetter(); c.run(s) {
				require.Less(t, s.Record.Course.Runs, 100, "it is resumed for ever")
				s.now = s.Record.ResumeAt
				require.True(t, s.Record.Due(s.now))
				s.takeAfresh()
			}
			assert.Equal(t, c.runs, s.Record.Course.Runs)
			assert.Equal(t, c.took, s.now.Sub(started))
			assert.Regexp(t, `^18 runs got no further: .*step "a"`, s.Record.Cause)
			assert.True(t, s.Record.Resumable(), "a retry may still take it over")
		})
	}
}

func TestStallCount(t *testing.T) {
	for name, c := range map[string]struct {
		// due is when the run was due, from its start.
		due      time.Duration
		verdict  record.StepVerdict
		stalls   int
		nextFrom time.Duration
	}{
		"a run that was due counts":         {0, notNow, 4, 2 * time.Second},
		"a caller's early retry does not":   {time.Second, notNow, 3, time.Second},
		"a result starts the count afresh":  {0, stepRan, 0, 0},
		"so does an early retry's result":   {time.Second, stepRan, 0, 0},
		"a fast clock's pause is cut short": {time.Hour, notNow, 3, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSaga(t)
			s.Record.Course.Stalls, s.Record.ResumeAt = 3, s.now.Add(c.due)
			s.begin(stepA)
			s.end("a", c.verdict)
			s.stop()
			assert.Equal(t, c.stalls, s.Record.Course.Stalls)
			assert.Equal(t, c.nextFrom, s.Record.ResumeAt.Sub(s.now))
		})
	}
}

func TestAFastClockDoesNotPostponeAFlow(t *testing.T) {
	s := newSaga(t)
	s.begin(stepA)
	s.stop()
	assert.False(t, s.Record.Due(s.now))
	assert.True(t, s.Record.Due(s.now.Add(-time.Minute)))
}

func TestADelayedNoEffectMissesTheNextBeginning(t *testing.T) {
	for name, beginAgain := range map[string]func(*saga){
		"the holder sent it before it had a ticket": func(s *saga) { s.stop(); s.takeAfresh(); s.begin(stepA); s.lookUp("a") },
		"the holder fenced without asking to begin": func(s *saga) {
			s.stop()
			s.takeAfresh()
			s.end("a", record.StepVerdict{Outcome: record.NoEffect, Fenced: true})
		},
		"an earlier run had the same token": func(s *saga) { s.end("a", notNow); s.stop(); s.take(s.token) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSaga(t)
			s.begin(stepA)
			beginAgain(s)
			require.True(t, s.begin(stepA).Run)
			for range 2 {
				require.NoError(t, s.end("a", notNow).Err)
			}
			s.stop()
			s.take(s.token)
			assert.ErrorIs(t, s.end("a", record.StepVerdict{Outcome: record.NoEffect, Fenced: true}).Err, record.ErrTooEarly)
			assert.True(t, s.begin(stepA).InDoubt)
		})
	}
}

func TestAStepWithNoResultStopsItsRun(t *testing.T) {
	for name, leave := range map[string]func(*saga){
		"running":            func(*saga) {},
		"not now":            func(s *saga) { s.end("a", notNow) },
		"unknown":            func(s *saga) { s.end("a", record.StepVerdict{}) },
		"in doubt":           func(s *saga) { s.stop(); s.takeAfresh(); s.begin(stepA) },
		"a repeated claim's": func(s *saga) { s.end("a", notNow); s.stop(); s.take(s.token) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSaga(t)
			s.begin(stepA)
			leave(s)
			assert.ErrorIs(t, BeginStep(s.Flow, s.token, record.StepRequest{Name: "b"}, s.now).Err, record.ErrFlowStopped)
			end, _ := ReportFlow(s.Flow, s.token, decided(record.Executed, 200))
			assert.True(t, end.Next.Suspended())
		})
	}
}

func TestAStepsTimeCountsFromItsLastRepeat(t *testing.T) {
	s := newSaga(t)
	s.begin(stepA)
	s.now = s.now.Add(time.Second)
	require.True(t, s.begin(stepA).Run)
	s.stop()
	assert.ErrorIs(t, s.resolve(record.Resolution{Verdict: record.Verdict{Outcome: record.NoEffect}}), record.ErrTooEarly)
}

func TestOnlyAnOvertakenRunsResultIsAConflict(t *testing.T) {
	s := newSaga(t)
	noted := func(token Token, name string) bool {
		return EndStep(s.Flow, token, DecideStep(s.Record.ID, name, stepRan, "", s.now, unsealed{})).Note != nil
	}
	again := func(token Token) {
		s.stop()
		s.take(token)
		s.begin(stepA)
		s.lookUp("a")
		require.True(t, s.begin(stepA).Run)
	}
	first, twice, between, looker := s.token, Token{0xa}, Token{0xb}, Token{0xc}
	s.begin(stepA)
	again(twice)
	again(between)
	again(twice)
	s.stop()
	s.take(looker)
	s.begin(stepA)
	s.stop()
	assert.True(t, noted(first, "a"))
	assert.False(t, noted(looker, "a"))

	s.takeAfresh()
	s.end("a", stepRan)
	s.begin(record.StepRequest{Name: "b"})
	s.end("b", stepRan)
	end, _ := ReportFlow(s.Flow, s.token, decided(record.Executed, 200))
	s.Flow = &Flow{Record: end.Next}
	require.True(t, s.Record.Finished())
	assert.True(t, noted(first, "a"))
	assert.True(t, noted(between, "a"))
	assert.False(t, noted(first, "b"), "it never began that step")
	assert.False(t, noted(twice, "a"), "its beginning is the latest")
	assert.False(t, noted(looker, "a"))
}

func TestAStepRemembersItsLatestOvertakenRuns(t *testing.T) {
	s := newSaga(t)
	var last Token
	for range 2 * maxOvertaken {
		s.begin(stepA)
		s.end("a", notNow)
		s.stop()
		last = s.token
		s.takeAfresh()
	}
	s.begin(stepA)
	assert.Len(t, s.Steps[0].Overtaken, maxOvertaken)
	assert.Contains(t, s.Steps[0].Overtaken, beginnerOf(last, "a"))
}

func TestResolveFlow(t *testing.T) {
	type resolution = record.Resolution
	ran, nothing := record.Verdict{Outcome: record.Executed, Response: record.Response{Status: 200, Body: []byte("2")}}, record.Verdict{Outcome: record.NoEffect}
	stuck := func(*saga) {}
	settled := func(s *saga) { require.NoError(s, s.resolve(resolution{Verdict: ran})) }
	lost := func(s *saga) { s.Input, s.Steps = nil, nil }
	for name, c := range map[string]struct {
		setUp func(*saga)
		res   resolution
		err   error
		want  effect
	}{
		"a step ran":                          {stuck, resolution{Verdict: ran}, nil, effect{record.Processing, record.LogStepExecuted}},
		"a step did not":                      {stuck, resolution{Verdict: nothing, Force: true}, nil, effect{record.Processing, record.LogStepNoEffect}},
		"a repeat skips no step":              {settled, resolution{Verdict: ran, Force: true}, record.ErrNotInDoubt, effect{}},
		"nor frees the flow":                  {settled, resolution{Verdict: nothing, Force: true}, record.ErrInvalid, effect{}},
		"a result is not replaced idly":       {settled, resolution{Verdict: ran, Step: "a"}, record.ErrNotInDoubt, effect{}},
		"a result is corrected":               {settled, resolution{Verdict: ran, Step: "a", Force: true}, nil, effect{record.Processing, record.LogStepExecuted}},
		"a step and the whole":                {stuck, resolution{Verdict: ran, Step: "a", WholeFlow: true}, record.ErrInvalid, effect{}},
		"the whole ran":                       {stuck, resolution{Verdict: ran, WholeFlow: true}, nil, effect{record.Completed, record.LogExecuted}},
		"the whole is never freed":            {stuck, resolution{Verdict: nothing, WholeFlow: true, Force: true}, record.ErrInvalid, effect{}},
		"closing is no verdict on a step":     {stuck, resolution{Close: true, Force: true}, record.ErrInvalid, effect{}},
		"the whole is closed":                 {stuck, resolution{Close: true, WholeFlow: true}, nil, effect{record.InDoubt, record.LogClosed}},
		"one that goes on is not":             {settled, resolution{Close: true, WholeFlow: true}, record.ErrNotInDoubt, effect{}},
		"a reconciler settles no step":        {stuck, resolution{Verdict: nothing, Force: true, AskedAt: noon}, record.ErrInvalid, effect{}},
		"a step's verdict frees no lost flow": {lost, resolution{Verdict: nothing, Force: true}, record.ErrInvalid, effect{}},
		"lost steps ran":                      {lost, resolution{Verdict: ran, WholeFlow: true}, nil, effect{record.Completed, record.LogExecuted}},
		"lost steps may still be running":     {lost, resolution{Verdict: nothing, WholeFlow: true}, record.ErrTooEarly, effect{}},
		"lost steps are closed":               {lost, resolution{Close: true, WholeFlow: true}, nil, effect{record.InDoubt, record.LogClosed}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSaga(t)
			s.begin(unwatched)
			s.stop()
			c.setUp(s)
			change, err := ResolveFlow(s.Flow, c.res, s.now, unsealed{})
			require.ErrorIs(t, err, c.err)
			assert.Equal(t, c.want, effectOf(change))
		})
	}
}

func TestAVerdictOnAStepLeavesTheFlowsDoubtInTheLog(t *testing.T) {
	s := newSaga(t)
	s.begin(unwatched)
	s.stop()
	require.NoError(t, s.resolve(record.Resolution{Verdict: record.Verdict{Outcome: record.NoEffect}, Force: true}))
	letter := Unsettled(s.log)
	require.NotNil(t, letter, "a reopen would forget the flow, and a retry would run its steps again")
	assert.Zero(t, letter.Owner)
	assert.Len(t, letter.Steps, 1)
}

func TestAFlowKeepsItsLabelsAcrossRuns(t *testing.T) {
	s := newSaga(t)
	s.begin(stepA)
	s.apply(Suspend(s.Flow, Decision{Labels: record.Labels{"order": "1042"}}))
	assert.Equal(t, record.Labels{"order": "1042"}, resume(s.Record, attemptAt(2)).Next.Labels)
}
