package state

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/idem/idem/store/record"
)

// Errand is what a claim needs done next. Each is reported back through the method that
// its comment names, or through Claim.Failed.
type Errand uint8

// The errands. A fresh key takes LookUp and Write.
const (
	// LookUp is to look for the record in the archive, as Claim.Need says: LookedUp.
	LookUp Errand = iota
	// Write is to send Claim.Write: Wrote, or Unheard if no reply came.
	Write
	// Read is to read the record from etcd: Found, or FoundAmong if Mine has spans.
	Read
	// Announce is to add the request's own scoping to the settings: Announced.
	Announce
	// CheckMarks is to read etcd's marks: Checked.
	CheckMarks
	// CutOff is to move the owner key past the version that an unheard write compares,
	// after which that write can no longer land: WasCutOff.
	CutOff
	// Done means that Claim.Result has the result.
	Done
)

// Purpose is what a claim is for.
type Purpose uint8

// The purposes.
const (
	// ToStart takes a free key, or a dead letter that may be rerun, for new work.
	ToStart Purpose = iota
	// ToResume takes over a flow that nothing runs, and is otherwise ToLook.
	ToResume
	// ToCancel takes a free key for good. It is a claim like any other, so of a cancel and
	// its payment exactly one wins.
	ToCancel
	// ToLook only finds the key's record, or makes sure that there is none.
	ToLook
	// ToFinish stores a late success under a key that was freed. That work has run, so no
	// limit refuses it.
	ToFinish
)

// Starts reports whether a claim that wins goes on to run work.
func (p Purpose) Starts() bool { return p == ToStart || p == ToResume }

// certainty is what a claim knows about the writes that it has sent.
type certainty uint8

const (
	// accountedFor means that none has landed unseen, and none still can.
	accountedFor certainty = iota
	// mayYetLand means that one got no reply. It may have landed, or be on its way.
	mayYetLand
	// mayHaveLanded means that it can't land any more, but may have done so already.
	mayHaveLanded
)

// Claim is one request's way to a record: it takes the key, or finds what is there.
//
// A key is free only if neither tier has a record, but the two can't be read at one
// instant, and records move from etcd to the archive meanwhile. So the claim looks in the
// archive first, and notes how much that held. Its write then lands only if etcd has no
// record and has evicted nothing beyond that point. See Guard.
//
// A request may have several ids, or twins: see Search. All of that then holds for all of
// them at once, with one look in the archive and one write.
type Claim struct {
	purpose Purpose
	mine    *Record // It is written if the key is free.
	log     *Entry  // It is written with mine, for ToFinish.
	by      string

	errand Errand
	sent   certainty
	need   Need
	// settings and seen are from the latest look-up.
	settings *Settings
	seen     Sighting
	// archived is a record in the way that has another id. One in etcd may be nearer.
	archived *Record
	// since is when a read of etcd last showed no record in the way.
	since Version
	// letter is the dead letter or the flow that the next write takes over, if any.
	letter *Record

	result *Record
	won    bool
}

// NewClaim begins a claim for an attempt's record. by signs the log entry of a rerun.
func NewClaim(purpose Purpose, mine *Record, by string) Claim {
	return Claim{purpose: purpose, mine: mine, by: by}
}

// LateClaim begins the claim that a Reclaim move asks for.
func LateClaim(c Change) Claim { return Claim{purpose: ToFinish, mine: c.Next, log: c.Log} }

// Next is what to do now.
func (c *Claim) Next() Errand { return c.errand }

// Purpose is what the claim is for.
func (c *Claim) Purpose() Purpose { return c.purpose }

// Mine is the record that the claim writes.
func (c *Claim) Mine() *Record { return c.mine }

// Result is the record that the claim won, or else the one in its way.
func (c *Claim) Result() (r *Record, won bool) { return c.result, c.won }

// Unsettled reports whether a write of this claim may have landed unseen, or may yet.
// If the claim ends like that, its owner has to cut the write off and look for it.
func (c *Claim) Unsettled() bool { return c.sent != accountedFor }

// Need says how complete the archive has to be for the next look-up.
func (c *Claim) Need() Need {
	need := c.need
	need.Spans, need.Guarded = c.mine.Spans(), !c.onlyLooks()
	return need
}

// Settings are those that the next write compares.
func (c *Claim) Settings() *Settings { return c.settings }

// LookedUp takes what the archive showed, and the settings as they were before the look.
func (c *Claim) LookedUp(settings *Settings, seen Sighting) error {
	if seen.Record != nil {
		c.end(seen.Record, false)
		return nil
	}
	// A takeover needs no look at other ids, since its write compares the record.
	if c.archived = c.mine.nearest(seen.Others...); c.archived != nil && c.letter == nil {
		c.errand = Read
		return nil
	}
	c.settings, c.seen, c.errand = settings, seen, Write
	if err := CheckTiers(c.need.Through, seen.Through, seen.Through); err != nil {
		return err
	}
	search := c.mine.Search
	switch {
	case c.onlyLooks():
		c.errand = Read
	case c.purpose == ToFinish:
	case search.unannounced(settings):
		c.errand = Announce
		return settings.CheckRoom(search.Own)
	default:
		return search.checkScopings(settings)
	}
	return nil
}

// Announced tells that the settings have changed, and may now have the request's own scoping.
func (c *Claim) Announced() { c.errand = LookUp }

// Write returns the write to send for an owner. lease locks the record: it is the
// owner's own, except for a remote claim.
func (c *Claim) Write(owner Owner, lease int64) Transaction {
	t := Transaction{
		ID: c.mine.ID, Expect: Absent, Change: Change{Next: c.mine, Log: c.log}, Clear: c.mine.Spans(), Since: c.since,
		Guard: Guard{Owner: owner, Settings: c.settings, Through: c.seen.Through},
	}
	if c.purpose.Starts() {
		mine := *c.mine
		mine.Owner, t.Change.Next = lease, &mine
	}
	if c.letter != nil {
		// A takeover keeps the record's id, from which the provider's keys come.
		retry, _ := t.Change.Next.facing(c.letter)
		t.ID, t.Expect, t.Clear, t.Change = retry.ID, c.letter.Version, nil, takeOver(c.letter, retry, c.by)
		c.letter = nil
	}
	return t
}

// Unheard takes the error of a write that got no reply.
func (c *Claim) Unheard(err error) {
	if !errors.Is(err, ErrNotSent) {
		c.sent = mayYetLand
	}
}

// WasCutOff tells that the unheard write can no longer land.
func (c *Claim) WasCutOff() { c.sent, c.errand = mayHaveLanded, LookUp }

// Wrote takes the reply to a write.
func (c *Claim) Wrote(reply Reply) error {
	switch {
	case reply.Landed:
		c.sent = accountedFor
		c.end(reply.Record, true)
	case reply.Refusal != nil:
		return c.refused(reply.Refusal.Marks)
	default:
		c.errand = Read
	}
	return nil
}

// refused works out what the next look-up needs, so that the guard then holds.
func (c *Claim) refused(marks Marks) error {
	c.errand, c.need.Through = LookUp, marks.Horizon
	if c.seen.Through > marks.Copying && marks.Settings.Version == c.settings.Version {
		// The archive has more than etcd ever gave it. Only the primary's word on that counts.
		if c.seen.Primary {
			return CheckTiers(0, c.seen.Through, marks.Copying)
		}
		c.need.Primary = true
	}
	return nil
}

// FoundAmong takes the records that etcd had in the claim's spans, as of a version.
func (c *Claim) FoundAmong(records []*Record, at Version) error {
	met := c.mine.answering(append(records, c.archived))
	if i := slices.IndexFunc(records, c.owns); i >= 0 {
		met = records[i]
	}
	if met == nil {
		if err := checkKin(records); err != nil {
			return err
		}
		c.since = at
	}
	c.Found(met)
	return nil
}

// Found takes the record in the way that etcd has, which is nil if it has none.
func (c *Claim) Found(r *Record) {
	c.sent = accountedFor
	switch {
	case r == nil && c.onlyLooks():
		c.errand = CheckMarks
	case r == nil:
		c.errand = LookUp // The record in the write's way has been freed or evicted since.
	case c.owns(r):
		c.end(r, true) // An earlier write landed, and its reply was lost.
	case c.purpose.Starts() && c.mayTakeOver(r):
		c.letter, c.errand = r, LookUp
	default:
		c.end(r, false)
	}
}

// onlyLooks reports whether the claim has nothing that it may write.
func (c *Claim) onlyLooks() bool {
	return c.purpose == ToLook || c.purpose == ToResume && c.letter == nil
}

func (c *Claim) mayTakeOver(r *Record) bool {
	retry, shown := c.mine.facing(r)
	return shown && (mayRerun(r, retry) || mayResume(r, retry))
}

func takeOver(r, retry *Record, by string) Change {
	if r.Flow != "" {
		return resume(r, retry)
	}
	return rerun(r, retry, by)
}

// Checked takes etcd's marks, as read after neither tier had the record. It returns
// ErrNotStarted if the key is sure to be free.
func (c *Claim) Checked(marks Marks) error {
	if c.seen.Through >= marks.Horizon {
		return cmp.Or(c.mine.Search.checkScopings(marks.Settings), record.ErrNotStarted)
	}
	c.errand, c.need.Through = LookUp, marks.Horizon
	return nil
}

// Failed tells that an errand ended in an error. The claim starts over.
func (c *Claim) Failed() {
	c.errand, c.need.Primary = LookUp, false
	if c.sent == mayYetLand {
		c.errand = CutOff
	}
}

// Glance is a read that may still answer a request whose claim has failed.
type Glance uint8

// GlanceTimeout is how long a request waits for one glance.
const GlanceTimeout = 375 * time.Millisecond

// The glances, from the one that sees the most.
const (
	// AtQuorum reads the current record.
	AtQuorum Glance = iota
	// AtMember reads a finished record from one member, which works without a quorum.
	AtMember
	// NoGlance means that no record could answer.
	NoGlance
)

// Glance says how to look for a record after a failure.
func (c *Claim) Glance(cause error) Glance {
	switch {
	case c.purpose == ToFinish || Ordinary(cause):
		return NoGlance
	case errors.Is(cause, ErrFull) || !c.Unsettled() && !errors.Is(cause, ErrNoLease):
		return AtQuorum
	}
	// A lost reply or a lost lease suggests that there is no quorum to wait for.
	return AtMember
}

// Glimpsed takes the record that a glance found, and ends the claim with it if it can.
// It can't with the claim's own record while a write is unsettled: the next errands see to that.
func (c *Claim) Glimpsed(r *Record) {
	if r != nil && (!c.owns(r) || !c.Unsettled()) {
		c.end(r, c.owns(r))
	}
}

// owns reports whether r is this claim's own, and still open. A flow that has been
// suspended since is nobody's.
func (c *Claim) owns(r *Record) bool {
	return c.purpose.Starts() && r.Token.Equal(c.mine.Token) && !r.Finished() && (r.Flow == "" || r.Owner != 0)
}

func (c *Claim) end(r *Record, won bool) {
	if won && r.Search != c.mine.Search {
		attempt := *r
		attempt.Search, r = c.mine.Search, &attempt
	}
	c.errand, c.result, c.won = Done, r, won
}
