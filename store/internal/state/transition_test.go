package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/record"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// attemptAt is running attempt n of one key. Each edit changes it further.
func attemptAt(n byte, edits ...func(*Record)) *Record {
	r := &Record{Token: Token{n}, Version: Version(n), Record: record.Record{
		ID: record.ID{1}, State: record.Processing, Fence: int64(n), Owner: 7,
		StartedAt: noon, MaxExecution: time.Minute, Listen: 3 * time.Minute,
	}}
	for _, edit := range edits {
		edit(r)
	}
	return r
}

func inDoubt(r *Record)      { r.State, r.DoubtedAt = record.InDoubt, noon.Add(time.Minute) }
func closed(r *Record)       { inDoubt(r); r.FinishedAt = noon.Add(time.Hour) }
func completed(r *Record)    { r.State, r.Status, r.FinishedAt = record.Completed, 201, noon }
func otherPayload(r *Record) { r.Fingerprint[0]++ }
func rerunnable(r *Record)   { r.RerunUntil = noon.Add(time.Hour) }
func isRerun(r *Record)      { rerunnable(r); r.Rerun = true }
func fenced(r *Record)       { r.Fenced, r.Reconciler, r.Route = true, "ledger", "/pay" }

func decided(outcome record.Outcome, status int) Decision {
	d := Decision{Outcome: outcome, Status: status, Signature: Signature{At: noon.Add(2 * time.Minute)}}
	if status != 0 {
		d.Stored = []byte{ResponsePlain}
	}
	return d
}

// effect is what a test compares of a change. Its state is 0 if the key is freed.
type effect struct {
	state record.State
	log   record.LogKind
}

func effectOf(c Change) (e effect) {
	if c.Next != nil {
		e.state = c.Next.State
	}
	if c.Log != nil {
		e.log = c.Log.Kind
	}
	return e
}

func TestReport(t *testing.T) {
	success, decline := decided(record.Executed, 201), decided(record.Executed, 402)
	nothing, unknown := decided(record.NoEffect, 0), decided(record.Unknown, 0)
	remoteNothing := nothing
	remoteNothing.Remote = true
	for name, c := range map[string]struct {
		now    *Record
		says   Decision
		action Action
		change effect
		note   record.LogKind
	}{
		"success":                      {attemptAt(1), success, Replace, effect{record.Completed, ""}, ""},
		"decline":                      {attemptAt(1), decline, Replace, effect{record.Failed, ""}, ""},
		"unknown":                      {attemptAt(1), unknown, Replace, effect{record.InDoubt, record.LogDoubt}, ""},
		"no effect":                    {attemptAt(1), nothing, Replace, effect{}, ""},
		"remote no effect":             {attemptAt(1), remoteNothing, Replace, effect{0, record.LogNoEffect}, ""},
		"no effect of a rerun":         {attemptAt(1, isRerun), nothing, Replace, effect{record.InDoubt, record.LogDoubt}, ""},
		"success in doubt":             {attemptAt(1, inDoubt), success, Replace, effect{record.Completed, record.LogLate}, ""},
		"no effect in doubt":           {attemptAt(1, inDoubt), nothing, Replace, effect{0, record.LogLate}, ""},
		"no effect, freed":             {nil, nothing, Stop, effect{}, ""},
		"no effect, taken":             {attemptAt(2), nothing, Stop, effect{}, ""},
		"unknown, finished":            {attemptAt(1, completed), unknown, Stop, effect{}, ""},
		"success, freed":               {nil, success, Reclaim, effect{record.Completed, record.LogLate}, ""},
		"success, stored already":      {attemptAt(1, completed), success, Stop, effect{}, ""},
		"against its verdict":          {attemptAt(1, completed), decline, Stop, effect{}, record.LogConflict},
		"success, closed":              {attemptAt(1, closed), success, Stop, effect{}, record.LogLate},
		"success, rival running":       {attemptAt(2), success, Wait, effect{}, record.LogConflict},
		"success, rival finished":      {attemptAt(2, completed), success, Stop, effect{}, record.LogConflict},
		"success, rival in doubt":      {attemptAt(2, inDoubt), success, Replace, effect{record.Completed, ""}, record.LogConflict},
		"decline, rival in doubt":      {attemptAt(2, inDoubt), decline, Stop, effect{}, record.LogConflict},
		"success, mismatch in doubt":   {attemptAt(2, inDoubt, otherPayload), success, Stop, effect{}, record.LogConflict},
		"success, its rerun running":   {attemptAt(2, isRerun), success, Wait, effect{}, record.LogLate},
		"success, its rerun succeeded": {attemptAt(2, isRerun, completed), success, Stop, effect{}, record.LogLate},
		"decline, its rerun succeeded": {attemptAt(2, isRerun, completed), decline, Stop, effect{}, record.LogConflict},
	} {
		t.Run(name, func(t *testing.T) {
			move := Report(attemptAt(1, rerunnable), c.now, c.says)
			require.Equal(t, c.action, move.Action)
			require.Equal(t, c.change, effectOf(move.Change))
			require.Equal(t, c.note, effectOf(Change{Log: move.Note}).log)
			if next := move.Change.Next; next != nil {
				require.Equal(t, int64(1), next.Fence)
				require.Equal(t, next.State.Ran(), next.Finished())
			}
		})
	}
}

func TestSettle(t *testing.T) {
	for name, c := range map[string]struct {
		now     *Record
		outcome record.Outcome
		want    effect
	}{
		"executed":        {attemptAt(1, inDoubt), record.Executed, effect{record.Completed, record.LogExecuted}},
		"no effect":       {attemptAt(1, inDoubt), record.NoEffect, effect{0, record.LogNoEffect}},
		"closing":         {attemptAt(1, inDoubt), record.Unknown, effect{record.InDoubt, record.LogClosed}},
		"freed":           {nil, record.Executed, effect{}},
		"running":         {attemptAt(1), record.NoEffect, effect{}},
		"finished":        {attemptAt(1, completed), record.NoEffect, effect{}},
		"closed":          {attemptAt(1, closed), record.Executed, effect{}},
		"a later attempt": {attemptAt(2, inDoubt), record.NoEffect, effect{}},
	} {
		change, ok := Settle(attemptAt(1).Attempt(), c.now, decided(c.outcome, 201))
		require.Equal(t, c.want, effectOf(change), name)
		require.Equal(t, c.want != effect{}, ok, name)
	}
}

func TestAbandoned(t *testing.T) {
	for name, c := range map[string]struct {
		alive   bool
		watched time.Duration
		due     bool
		listen  time.Duration
	}{
		"in time":    {true, time.Minute, false, 0},
		"overdue":    {true, time.Minute + 1, true, 3 * time.Minute},
		"owner lost": {false, 0, true, 0},
	} {
		// The wall clock is far past the deadline, which must not count.
		running := attemptAt(1)
		change, due := Abandoned(running, c.alive, c.watched, noon.Add(time.Hour))
		require.Equal(t, c.due, due, name)
		require.Equal(t, attemptAt(1), running, "%s: a shared record was changed", name)
		if due {
			require.True(t, change.Next.IsDeadLetter(), name)
			require.Equal(t, c.listen, change.Next.Listen, name)
		}
	}
}

func TestWeigh(t *testing.T) {
	for name, c := range map[string]struct {
		says       Testimony
		distrusted string
		want       Ruling
	}{
		"unknown":                   {Testimony{Outcome: record.Unknown, Fences: true, Waited: time.Hour}, "", Pending},
		"executed":                  {Testimony{Outcome: record.Executed, Fences: false, Waited: 0}, "", Believed},
		"executed, distrusted":      {Testimony{Outcome: record.Executed, Fences: true, Waited: 0}, "/pay", Believed},
		"while the owner listens":   {Testimony{Outcome: record.NoEffect, Fences: false, Waited: 3*time.Minute - 1}, "", TooEarly},
		"after the owner's wait":    {Testimony{Outcome: record.NoEffect, Fences: false, Waited: 3 * time.Minute}, "", Believed},
		"fenced":                    {Testimony{Outcome: record.NoEffect, Fences: true, Waited: 0}, "", Believed},
		"fenced, distrusted":        {Testimony{Outcome: record.NoEffect, Fences: true, Waited: time.Hour}, "/pay", Distrusted},
		"distrusted on other route": {Testimony{Outcome: record.NoEffect, Fences: true, Waited: 0}, "/refund", Believed},
	} {
		settings := &Settings{}
		if c.distrusted != "" {
			settings.Distrusted = []record.Distrust{{Reconciler: "ledger", Route: c.distrusted}}
		}
		require.Equal(t, c.want, Weigh(attemptAt(1, inDoubt, fenced), c.says, settings), name)
	}
}

func TestMayResolve(t *testing.T) {
	free := record.Verdict{Outcome: record.NoEffect}
	for name, c := range map[string]struct {
		r     *Record
		res   record.Resolution
		after time.Duration
		want  error
	}{
		"running":                {attemptAt(1), record.Resolution{Verdict: free, Force: true}, time.Hour, record.ErrNotInDoubt},
		"closed":                 {attemptAt(1, closed), record.Resolution{Verdict: free}, time.Hour, record.ErrNotInDoubt},
		"a later attempt":        {attemptAt(2, inDoubt), record.Resolution{Verdict: free, Fence: 1}, time.Hour, record.ErrNotInDoubt},
		"executed at once":       {attemptAt(1, inDoubt), record.Resolution{Verdict: record.Verdict{Outcome: record.Executed}}, 0, nil},
		"the owner listens":      {attemptAt(1, inDoubt), record.Resolution{Verdict: free}, 4*time.Minute - 1, record.ErrTooEarly},
		"the owner has given up": {attemptAt(1, inDoubt), record.Resolution{Verdict: free}, 4 * time.Minute, nil},
		"forced":                 {attemptAt(1, inDoubt), record.Resolution{Verdict: free, Force: true}, 0, nil},
		"fenced and overdue":     {attemptAt(1, inDoubt, fenced), record.Resolution{Verdict: free}, time.Minute, nil},
		"asked too early":        {attemptAt(1, inDoubt), record.Resolution{Verdict: free, AskedAt: noon.Add(3 * time.Minute)}, time.Hour, record.ErrTooEarly},
	} {
		require.ErrorIs(t, MayResolve(c.r, c.res, noon.Add(c.after)), c.want, name)
	}
}
