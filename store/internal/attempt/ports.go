// Package attempt takes a request through its key's life: it claims the key or waits for
// the request that has it, runs the work, and stores the verdict.
//
// Package state decides each move, and this package carries the moves out through the
// interfaces below. Claimer and Reporter do that one step after another. Local and Remote
// add what is concurrent: limits, waiting duplicates, the work's goroutine and retries in
// the background.
package attempt

import (
	"context"
	"log/slog"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Records is the tier that decides who has a key.
type Records interface {
	Write(ctx context.Context, t state.Transaction) (state.Reply, error)
	// Apply changes an open record. It returns the key's record as it now is, and whether
	// that is this change's doing.
	Apply(ctx context.Context, open *state.Record, c state.Change) (now *state.Record, applied bool, err error)
	AddLog(ctx context.Context, e *state.Entry) (added bool, err error)
	// Read returns nil if there is no record. ReadLocal needs no quorum, and finds only
	// finished records.
	Read(ctx context.Context, id record.ID) (*state.Record, error)
	ReadLocal(ctx context.Context, id record.ID) (*state.Record, error)
	// ReadSpans returns the records in the spans, and the version as of which it read them.
	ReadSpans(ctx context.Context, spans []state.Span) ([]*state.Record, state.Version, error)
}

// Archive is the tier that has the records which Records has let go.
type Archive interface {
	LookUp(ctx context.Context, id record.ID, need state.Need) (state.Sighting, error)
	// Keeps is false if there is no archive.
	Keeps() bool
}

// Settings are the store's settings, as this process knows them.
type Settings interface {
	Current() *state.Settings
	// Adopt makes s current, unless this process disagrees with it or has adopted newer settings
	// after since. Refresh reads and adopts.
	Adopt(since, s *state.Settings) error
	Refresh(ctx context.Context) (state.Marks, error)
	Edit(ctx context.Context, edit func(*state.Settings)) error
}

// Term is one lease of this process.
type Term interface {
	Owner() state.Owner
	// CutOff moves the owner past a version, so that no claim that compares it can land.
	CutOff(ctx context.Context, v state.Version) error
	// Observe takes the owner's version from a refusal, and fails if the lease is over.
	Observe(sent, found state.Version) error
}

// Terms adapts a function that returns some kind of Term.
func Terms[T Term](current func() (T, error)) func() (Term, error) {
	return func() (Term, error) { return current() }
}

// Door says whether the store can take new work.
type Door interface {
	Admit(s *state.Settings, tenant string) error
	// NoteResponse tells it the stored size of a response, by which it expects the next.
	NoteResponse(tenant string, size int)
}

// Observer takes the spans and the metrics.
type Observer interface {
	// Span begins a span if ctx is being traced. The function ends it.
	Span(ctx context.Context, name string, id record.ID) (context.Context, func())
	ClaimFailed()
	Conflict()
	Resumed()
	LockHeld(time.Duration)
	Waited(time.Duration)
}

// Ports is all that attempts need of their process.
type Ports struct {
	Records  Records
	Flows    Flows
	Timers   Timers
	Archive  Archive
	Settings Settings
	Door     Door
	Sealer   state.Sealer
	Observer Observer
	// Term returns the lease that is known to be alive, or state.ErrNoLease.
	Term func() (Term, error)
	// Yielding marks the calls of work that has not started. They go after those of work that has.
	Yielding func(context.Context) context.Context
	// Await returns what an open record has become, or nil if it is gone or may be.
	Await func(ctx context.Context, open *state.Record) *state.Record

	// Now is the wall clock that dates records. Deadlines are on the monotonic clock.
	Now func() time.Time
	// Sleep reports whether d passed before ctx ended.
	Sleep func(ctx context.Context, d time.Duration) bool
	// Life ends when the process stops, and with it every write that is still being retried.
	Life context.Context
	// Name signs the process's log entries.
	Name string
	Log  *slog.Logger
}
