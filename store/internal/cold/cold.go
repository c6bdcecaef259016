// Package cold is the archive's side of the store, spoken to in records. It chooses
// between the primary and a replica, checks that they are this store's, and stands in
// for the archive where there is none.
package cold

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Tier is an archive, or the lack of one. Its failures are state.ErrArchive.
type Tier interface {
	// Keeps reports whether there is an archive. Without one the tier is always empty, and
	// its position stays 0.
	Keeps() bool
	// Inspect reads the primary's progress, whichever store it belongs to. With create, it
	// first sets up an archive that does not exist.
	Inspect(ctx context.Context, create bool) (Progress, error)
	// Migrate is Archive.Migrate.
	Migrate(ctx context.Context) error
	// RefuseReadOnly fails if the primary says that it takes no writes. One that can't be
	// reached passes.
	RefuseReadOnly(ctx context.Context) error
	// Confirm returns once everything up to through is durable. Reading it proves nothing:
	// a commit whose wait for a synchronous standby was cut short can be read too.
	Confirm(ctx context.Context, through state.Position) error
	// Bind ties a new archive to this store.
	Bind(ctx context.Context) error
	// Progress is Inspect for an archive that has to be this store's.
	Progress(ctx context.Context) (Progress, error)
	// CheckReplica reads how far the replica has come. After an error, look-ups pass it over
	// until the next check. Without a replica the error is ErrNoReplica.
	CheckReplica(ctx context.Context) (state.Position, error)

	// LookUp looks for one request's records. Concurrent calls share a query.
	LookUp(ctx context.Context, id record.ID, need state.Need) (state.Sighting, error)
	// Lacks returns those of the ids that have no record.
	Lacks(ctx context.Context, ids []record.ID) ([]record.ID, error)
	// Records streams the records that match, last appended first.
	Records(ctx context.Context, query RowQuery) iter.Seq2[*state.Record, error]
	// Entries streams the log entries whose id starts with prefix.
	Entries(ctx context.Context, prefix []byte) iter.Seq2[*state.Entry, error]

	// Settings returns those of the latest Copy, or nil.
	Settings(ctx context.Context) (*state.Settings, error)

	// Copy adds everything that finished after from, up to through, and keeps the settings
	// under which it did.
	Copy(ctx context.Context, settings *state.Settings, from, through state.Position, values []codec.Value) error
	// Filter is for the process that is about to Copy to an archive which reaches through. While
	// the function that it returns runs, and Progress is called often, LookUp may answer for new keys
	// from memory.
	Filter(settings *state.Settings, through state.Position, log *slog.Logger) (keep func(context.Context))
	// Labelled, ExpireLabels, Erase and Purge are those of Details.
	Labelled(ctx context.Context, label record.Label) iter.Seq2[record.ID, error]
	ExpireLabels(ctx context.Context, before time.Time, limit int) (int, error)
	Erase(ctx context.Context, attempts []state.Attempt) error
	Purge(ctx context.Context) error
	// KeepForAudit takes the response out of some values that are from before a time, and has
	// them expire that much later. It returns the time before which Expire may now drop all.
	KeepForAudit(ctx context.Context, before time.Time, extra time.Duration) (time.Time, error)
	// Expire is Archive.Expire.
	Expire(ctx context.Context, before time.Time, limit int) (int, error)
	// Rows is the archive itself, for a backup, a restore or a check. Use its Upkeep only
	// if the tier Keeps.
	Rows() Rows
}

// Rows is the part of an Archive that moves rows as they are.
type Rows interface {
	Upkeep
	Lookup(ctx context.Context, ids []record.ID, twins ...Twins) (Progress, []Row, error)
	Append(ctx context.Context, batch Batch) error
	Logs(ctx context.Context, prefix []byte) iter.Seq2[LogRow, error]
}

// New returns the tier on a primary and a replica. Either may be nil. settings returns
// those that the process has accepted, which name the store's archive.
func New(primary, replica Archive, responses codec.Responses, settings func() *state.Settings) Tier {
	if primary == nil {
		return none{}
	}
	return newDatabase(primary, replica, responses, settings)
}

// Reconnect returns a tier that Keeps on other connections to the same archive. The two share a
// filter, and no query. The simulator needs that, since what goes into a shared query is a race.
func Reconnect(t Tier, primary, replica Archive) Tier {
	first := t.(*database)
	second := newDatabase(primary, replica, first.responses, first.primary.settings)
	second.filter = first.filter
	return second
}

// Through is how far the archive reaches.
func (p Progress) Through() state.Position { return state.Position(p.CopiedThrough) }
