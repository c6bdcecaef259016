package cold

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/record"
)

// Archive is the cold tier: it holds every finished record, so that etcd needs
// only the recent ones. Package archive implements it on SQLite and PostgreSQL.
// An implementation is safe for concurrent use, makes each write durable before
// it returns, and never reports a failure to look as an empty answer.
type Archive interface {
	Upkeep
	Details
	// Init creates the archive, with a random identity, if there is none. Several
	// processes may call it at once. A schema that the program can't read is ErrFormat.
	Init(ctx context.Context) error
	// Migrate brings an earlier schema up to date, which Append needs. Everything else
	// works without it. It is atomic, and several processes may call it at once.
	Migrate(ctx context.Context) error
	// Bind ties the archive to a store. If it is tied to one already, nothing changes.
	Bind(ctx context.Context, store string) error
	// Lookup reads the progress, and the rows that have one of the ids or match one of
	// twins, each once and in one snapshot. An id that damage may be hiding gets a row
	// with Damage set.
	Lookup(ctx context.Context, ids []record.ID, twins ...Twins) (Progress, []Row, error)
	// Settings returns the latest Batch.Settings, or nil.
	Settings(ctx context.Context) ([]byte, error)
	// Append adds a batch and moves CopiedThrough, in one transaction. If
	// CopiedThrough is not Batch.From, it changes nothing and returns
	// ErrArchiveMoved. Rows that exist already are left as they are.
	Append(ctx context.Context, batch Batch) error
	// Rows streams the rows that match, last appended first, in constant memory.
	Rows(ctx context.Context, query RowQuery) iter.Seq2[Row, error]
	// Logs streams the log rows whose id starts with prefix, which may be empty.
	Logs(ctx context.Context, prefix []byte) iter.Seq2[LogRow, error]
	// Expire drops the Value of at most limit rows and limit log rows from before
	// the given time, and returns how many it dealt with. Receipts stay, and so does the
	// copy of a dead letter that is still open.
	Expire(ctx context.Context, before time.Time, limit int) (int, error)
}

// WriteChecker is an Archive that can tell a primary from a standby.
type WriteChecker interface {
	// CheckWritable returns ErrReadOnly if the database takes no writes.
	CheckWritable(ctx context.Context) error
}

// ErrReadOnly means that the database that was given as the primary takes no writes.
var ErrReadOnly = errors.New("the archive's database is read-only")

// ErrArchiveMoved is how Archive.Append reports a failed compare-and-set.
var ErrArchiveMoved = errors.New("the archive's progress is not the one expected")

// ErrWentBack means that the archive no longer reaches as far as it did.
var ErrWentBack = errors.New("the archive went back to an earlier state")

// Progress says whose archive this is and how much it holds.
type Progress struct {
	Identity string // set by Init
	Store    string // set by Bind
	// CopiedThrough is the revision up to which every finished record is here.
	CopiedThrough int64
	// CopiedAt is Batch.At of the latest batch.
	CopiedAt time.Time
}

// Row is a finished record in the archive. All but Value is the receipt, which
// is kept for ever. Times are exact to the microsecond.
type Row struct {
	ID          record.ID          `json:"id"`
	Fingerprint record.Fingerprint `json:"fingerprint"`
	State       record.State       `json:"state"`
	Status      int                `json:"status"`
	Fence       int64              `json:"fence"`
	StartedAt   time.Time          `json:"started_at"`
	FinishedAt  time.Time          `json:"finished_at"`
	// EndpointSum is codec.EndpointSum, and Sum covers the receipt. Format 1 has neither.
	EndpointSum []byte    `json:"endpoint_sum,omitempty"`
	Sum         codec.Sum `json:"sum,omitempty"`
	// Value is the record as etcd held it, and nil after the retention.
	Value []byte `json:"value"`
	// Damage is set in place of a row that the database can't give. It wraps record.ErrDamaged.
	Damage error `json:"-"`
}

// LogRow is a LogEntry in the archive. ID, Fence and Kind identify it. All but
// Value is kept for ever.
type LogRow struct {
	ID     record.ID      `json:"id"`
	Fence  int64          `json:"fence"`
	Kind   record.LogKind `json:"kind"`
	At     time.Time      `json:"at"`
	By     string         `json:"by"`
	Reason string         `json:"reason"`
	// Sum covers all but Value. Format 1 has none.
	Sum codec.Sum `json:"sum,omitempty"`
	// Value is the entry as etcd held it, and nil after the retention.
	Value []byte `json:"value"`
}

// Batch is everything that finished in the revisions after From, up to Through.
// A restore appends with the two equal, and with rows whose Value is nil.
type Batch struct {
	From, Through int64
	// Last, if set, is compared as From is, with the number of the archive's last row.
	Last *int64
	// At is when the newest of it was written. A zero At leaves CopiedAt as it is.
	At     time.Time
	Rows   []Row
	Logs   []LogRow
	Labels []LabelRow
	// Settings, if set, replaces the archive's copy of the store's settings.
	Settings []byte
}

// Twins matches the row with an id, and the rows of the same key, endpoint and fingerprint
// under any tenant. A row with no EndpointSum may be of any endpoint.
type Twins struct {
	ID          record.ID
	Fingerprint record.Fingerprint
	EndpointSum [codec.EndpointSumLen]byte
}

// Matches reports whether a look-up of t finds the row.
func (t Twins) Matches(row *Row) bool {
	return row.ID == t.ID || bytes.Equal(row.ID.KeyPrefix(), t.ID.KeyPrefix()) && t.Fingerprint.Covers(row.Fingerprint) &&
		(row.EndpointSum == nil || bytes.Equal(row.EndpointSum, t.EndpointSum[:]))
}

// RowQuery selects rows. A zero field matches every row.
type RowQuery struct {
	// Prefix is the leading bytes of the id. It is served by an index.
	Prefix []byte
	State  record.State
	// Since (inclusive) and Until (exclusive) bound StartedAt.
	Since, Until time.Time
	// WithValue leaves out rows that are only a receipt.
	WithValue bool
	// OldestFirst reverses the order, so that a restore appends as the store did.
	OldestFirst bool
}
