package state

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/record"
)

var errTimeout = errors.New("no reply")

// turn is one step that a claim has to ask for, and how that step goes.
type turn struct {
	step Errand
	goes func(*Claim) error
}

func sees(seen Sighting) turn {
	return turn{LookUp, func(c *Claim) error { return c.LookedUp(&Settings{Version: 1}, seen) }}
}

func gets(reply Reply) turn {
	return turn{Write, func(c *Claim) error { c.Write(Owner{}, 7); return c.Wrote(reply) }}
}

func refusedAt(horizon, copying Position) turn {
	return gets(Reply{Refusal: &Refusal{Marks: Marks{Settings: &Settings{Version: 1}, Horizon: horizon, Copying: copying}}})
}

func fails(err error) turn {
	return turn{Write, func(c *Claim) error { c.Unheard(err); c.Failed(); return nil }}
}

func reads(r *Record) turn { return turn{Read, func(c *Claim) error { c.Found(r); return nil }} }

func checks(horizon Position) turn {
	return turn{CheckMarks, func(c *Claim) error { return c.Checked(Marks{Horizon: horizon}) }}
}

func TestClaimsNextStep(t *testing.T) {
	var (
		mine, finished = attemptAt(2, rerunnable), attemptAt(1, completed)
		nothing        = sees(Sighting{Through: 10})
		lands, blocked = gets(Reply{Landed: true, Record: mine}), gets(Reply{})
		cutsOff        = turn{CutOff, func(c *Claim) error { c.WasCutOff(); return nil }}
		cannotCutOff   = turn{CutOff, func(c *Claim) error { c.Failed(); return nil }}
		windowEnds     = func(r *Record) { r.RerunUntil = noon.Add(time.Minute) }
		startedLater   = func(r *Record) { r.StartedAt = noon.Add(1) }
	)
	for name, c := range map[string]struct {
		purpose        Purpose
		turns          []turn
		next           Errand
		won, unsettled bool
		need           Need
		err            error
	}{
		"fresh key":           {turns: []turn{nothing, lands}, next: Done, won: true},
		"archived":            {turns: []turn{sees(Sighting{Record: finished})}, next: Done},
		"taken":               {turns: []turn{nothing, blocked, reads(attemptAt(1))}, next: Done},
		"freed meanwhile":     {turns: []turn{nothing, blocked, reads(nil)}, next: LookUp},
		"not sent":            {turns: []turn{nothing, fails(ErrNotSent)}, next: LookUp},
		"no reply":            {turns: []turn{nothing, fails(errTimeout), cannotCutOff}, next: CutOff, unsettled: true},
		"cut off":             {turns: []turn{nothing, fails(errTimeout), cutsOff}, next: LookUp, unsettled: true},
		"the request is lost": {turns: []turn{nothing, fails(errTimeout), cutsOff, nothing, lands}, next: Done, won: true},
		"the reply is lost":   {turns: []turn{nothing, fails(errTimeout), cutsOff, nothing, blocked, reads(mine)}, next: Done, won: true},
		"its own, finished":   {turns: []turn{nothing, blocked, reads(attemptAt(2, completed))}, next: Done},

		"raced an eviction":     {turns: []turn{nothing, refusedAt(20, 20)}, next: LookUp, need: Need{Through: 20}},
		"the archive lost data": {turns: []turn{nothing, refusedAt(20, 20), nothing}, err: record.ErrDataLoss},
		"a replica is ahead":    {turns: []turn{nothing, refusedAt(0, 5)}, next: LookUp, need: Need{Primary: true}},
		"etcd lost data":        {turns: []turn{sees(Sighting{Through: 10, Primary: true}), refusedAt(0, 5)}, err: record.ErrDataLoss},

		"rerun":                    {turns: []turn{nothing, blocked, reads(attemptAt(1, inDoubt, rerunnable)), nothing, lands}, next: Done, won: true},
		"no rerun without window":  {turns: []turn{nothing, blocked, reads(attemptAt(1, inDoubt))}, next: Done},
		"no rerun past the window": {turns: []turn{nothing, blocked, reads(attemptAt(1, inDoubt, windowEnds))}, next: Done},
		"no rerun on a slow clock": {turns: []turn{nothing, blocked, reads(attemptAt(1, inDoubt, rerunnable, startedLater))}, next: Done},
		"no rerun of a mismatch":   {turns: []turn{nothing, blocked, reads(attemptAt(1, inDoubt, rerunnable, otherPayload))}, next: Done},

		"look finds it":           {purpose: ToLook, turns: []turn{nothing, reads(finished)}, next: Done},
		"look finds none":         {purpose: ToLook, turns: []turn{nothing, reads(nil), checks(10)}, err: record.ErrNotStarted},
		"look raced an eviction":  {purpose: ToLook, turns: []turn{nothing, reads(nil), checks(11)}, next: LookUp, need: Need{Through: 11}},
		"late success, free":      {purpose: ToFinish, turns: []turn{nothing, lands}, next: Done, won: true},
		"late success, archived":  {purpose: ToFinish, turns: []turn{sees(Sighting{Record: finished})}, next: Done},
		"late success, own token": {purpose: ToFinish, turns: []turn{nothing, blocked, reads(mine)}, next: Done},
	} {
		t.Run(name, func(t *testing.T) {
			claim := NewClaim(c.purpose, mine, "test")
			var err error
			for i, turn := range c.turns {
				require.NoError(t, err)
				require.Equal(t, turn.step, claim.Next(), "turn %d", i)
				err = turn.goes(&claim)
			}
			if require.ErrorIs(t, err, c.err); err != nil {
				return
			}
			result, won := claim.Result()
			require.Equal(t, c.next, claim.Next())
			require.Equal(t, c.next == Done, result != nil)
			require.Equal(t, c.won, won)
			require.Equal(t, c.unsettled, claim.Unsettled())
			c.need.Guarded = c.purpose != ToLook
			require.Equal(t, c.need, claim.Need())
		})
	}
}

func TestOnlyAClaimThatMayWriteIsGuarded(t *testing.T) {
	for purpose, guarded := range map[Purpose]bool{ToStart: true, ToCancel: true, ToFinish: true, ToResume: false, ToLook: false} {
		claim := NewClaim(purpose, attemptAt(2), "test")
		require.Equal(t, guarded, claim.Need().Guarded, purpose)
	}
}

func TestRerunReplacesOnlyTheLetterThatWasRead(t *testing.T) {
	claim := NewClaim(ToStart, attemptAt(2, func(r *Record) { r.RerunUntil = noon.Add(2 * time.Hour) }), "test")
	letter, settings, owner := attemptAt(1, inDoubt, rerunnable), &Settings{}, Owner{Lease: 9, Version: 3}
	claim.Found(letter)
	require.NoError(t, claim.LookedUp(settings, Sighting{Through: 10}))

	write := claim.Write(owner, 9)
	require.Equal(t, letter.Version, write.Expect)
	require.Equal(t, Guard{Owner: owner, Settings: settings, Through: 10}, write.Guard)
	require.Equal(t, effect{record.Processing, record.LogRerun}, effectOf(write.Change))
	require.True(t, write.Change.Next.Rerun)
	require.Equal(t, letter.RerunUntil, write.Change.Next.RerunUntil, "a rerun must not extend the window")
	require.Equal(t, Absent, claim.Write(owner, 9).Expect, "the next write has to read the letter again")
}

func TestGlance(t *testing.T) {
	for name, c := range map[string]struct {
		purpose Purpose
		unheard bool
		cause   error
		want    Glance
	}{
		"archive down":   {ToStart, false, ErrArchive, AtQuorum},
		"etcd full":      {ToStart, true, ErrFull, AtQuorum},
		"no reply":       {ToStart, true, errTimeout, AtMember},
		"no lease":       {ToStart, false, ErrNoLease, AtMember},
		"known as free":  {ToLook, false, record.ErrNotStarted, NoGlance},
		"a late success": {ToFinish, false, ErrArchive, NoGlance},
	} {
		claim := NewClaim(c.purpose, attemptAt(1), "test")
		if c.unheard {
			claim.Unheard(c.cause)
		}
		require.Equal(t, c.want, claim.Glance(c.cause), name)
	}
}

func TestGlimpseCannotWinWhileAWriteIsUnsettled(t *testing.T) {
	claim := NewClaim(ToStart, attemptAt(1), "test")
	claim.Unheard(errTimeout)
	claim.Failed()
	claim.Glimpsed(attemptAt(1))
	require.Equal(t, CutOff, claim.Next())
	claim.Glimpsed(attemptAt(2, completed))
	require.Equal(t, Done, claim.Next())
	require.True(t, claim.Unsettled())
}
