package state

import "github.com/idem/idem/store/record"

// Action is the kind of a Move.
type Action uint8

// The actions.
const (
	// Stop means that there is nothing more to store.
	Stop Action = iota
	// Replace means to write the change over the record that the move was decided on. If
	// that has changed, the next move is decided on what is there now.
	Replace
	// Reclaim means to make the change through a LateClaim. If that meets a record, the
	// next move is decided on it.
	Reclaim
	// Wait means to start over later, since a running rival may yet free the key.
	Wait
)

// Move is the next thing to do with an attempt's own decision.
type Move struct {
	// Note, if set, is added to the log before the action.
	Note   *Entry
	Action Action
	Change Change
}

// Report returns the next move in storing what an attempt says about itself. now is what
// is known of its key: at first the attempt's own record, and nil if etcd has none.
// Starting over is always safe, so a lost reply needs no care.
func Report(attempt, now *Record, d Decision) Move {
	switch {
	case now != nil && now.Token == attempt.Token && !now.Finished():
		// It may have been marked IN_DOUBT meanwhile, but it still takes its own result.
		return Move{Action: Replace, Change: conclude(now, d)}
	case d.Outcome != record.Executed:
		return Move{Action: Stop}
	case now == nil:
		// The key may have been freed, but it may also have been finished and archived.
		// Only a claim can tell, since it looks in the archive.
		d.Reason = "the attempt succeeded after a verdict that it had no effect"
		return Move{Action: Reclaim, Change: logged(finish(attempt, d), record.LogLate, attempt, d.Signature)}
	}
	return reportLate(attempt, now, d)
}

// conclude applies an attempt's decision to its own open record.
func conclude(r *Record, d Decision) Change {
	var c Change
	switch {
	case d.Outcome == record.Executed:
		c = finish(r, d)
	case d.Outcome == record.Unknown:
		return doubt(r, d)
	case r.Rerun:
		d.Reason = "a rerun had no effect, and the attempt before it is still unknown"
		return doubt(r, d)
	}
	d.Reason = "reported by the attempt itself"
	if r.State == record.InDoubt {
		return logged(c, record.LogLate, r, d.Signature)
	}
	if d.Remote && d.Outcome == record.NoEffect {
		// The entry is how a repeat of the call is recognised once the record is gone.
		return logged(c, record.LogNoEffect, r, d.Signature)
	}
	return c
}

// reportLate decides on an attempt's final answer that met another record than its own
// open one. The answer is kept in the log, as a conflict if it shows a second effect or
// contradicts the record.
func reportLate(attempt, met *Record, d Decision) Move {
	same := met.Token == attempt.Token || met.ID == attempt.ID && met.Fence == attempt.Fence
	// An attempt and its reruns share the end of their window.
	reran := (met.Rerun || attempt.Rerun) && met.RerunUntil.Equal(attempt.RerunUntil)
	kind := record.LogConflict
	switch {
	case same && met.State == record.InDoubt:
		kind, d.Reason = record.LogLate, "the attempt succeeded after its dead letter was closed"
	case same && met.Status == d.Status:
		return Move{Action: Stop}
	case same:
		d.Reason = "the attempt ended with another status than its verdict gave"
	case reran && met.State.Ran() && met.State != finishedState(d.Status):
		d.Reason = "the attempt's late answer contradicts the one that another run of it stored"
	case reran:
		kind, d.Reason = record.LogLate, "the attempt answered after another run of it had taken the key"
	default:
		d.Reason = "the attempt succeeded after another had taken its key, so it may have run twice"
	}
	move := Move{Note: &Entry{Kind: kind, Signature: d.Signature, Attempt: *answered(attempt, d)}}
	switch {
	case met.ID != attempt.ID:
		// The other record can't take this answer, and may yet be freed. The attempt's own id
		// is free, and a record there stops the requests that come after that.
		alone := *attempt
		alone.Search = nil
		move.Action, move.Change = Reclaim, finish(&alone, d)
	case met.State == record.Processing:
		move.Action = Wait
	case met.IsDeadLetter() && met.Fingerprint == attempt.Fingerprint && finishedState(d.Status) == record.Completed:
		// Whatever became of the attempt in doubt, the key has now run. If its dead letter
		// stayed open, a truthful "no effect" about it would free the key.
		move.Action, move.Change = Replace, finish(attempt, d)
	}
	return move
}
