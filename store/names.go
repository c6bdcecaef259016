package store

import (
	"context"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/record"
)

// The values of package record, where each is documented.
type (
	ID          = record.ID
	Fingerprint = record.Fingerprint
	State       = record.State
	Record      = record.Record
	LogKind     = record.LogKind
	LogEntry    = record.LogEntry
	Event       = record.Event
	DeadLetters = record.DeadLetters
	Waiting     = record.Waiting
	Excess      = record.Excess
	Filter      = record.Filter

	Request  = record.Request
	Attempt  = record.Attempt
	Response = record.Response
	Outcome  = record.Outcome
	Verdict  = record.Verdict
	Result   = record.Result

	Erasure = record.Erasure
	Erased  = record.Erased
	Labels  = record.Labels
	Label   = record.Label
	Step    = record.Step

	Reconciler = record.Reconciler
	Resolution = record.Resolution
	Scoping    = record.Scoping
	Distrust   = record.Distrust

	Status        = record.Status
	Member        = record.Member
	ArchiveStatus = record.ArchiveStatus
	OwnerInfo     = record.OwnerInfo
	BackupInfo    = record.BackupInfo
	CheckOptions  = record.CheckOptions
	CheckReport   = record.CheckReport
	Finding       = record.Finding
	Gap           = record.Gap
	ReopenOptions = record.ReopenOptions
	Remedy        = record.Remedy
)

// Archive holds every finished record, so that etcd needs only the recent ones. Package
// archive has those that there are.
type Archive = cold.Archive

// Keyring holds the keys that encrypt stored responses with AES-256-GCM. The first one
// encrypts, and all of them decrypt.
type Keyring = codec.Keyring

// FormatVersion is the version of the stored format that this program writes.
const FormatVersion = codec.FormatVersion

// The constants of package record, where each is documented.
const (
	Processing = record.Processing
	InDoubt    = record.InDoubt
	Completed  = record.Completed
	Cancelled  = record.Cancelled
	Failed     = record.Failed

	Unknown  = record.Unknown
	Executed = record.Executed
	NoEffect = record.NoEffect

	MaxResponseBody     = record.MaxResponseBody
	MaxResponseHeader   = record.MaxResponseHeader
	MaxDoubtedResponse  = record.MaxDoubtedResponse
	MaxReason           = record.MaxReason
	MaxScope            = record.MaxScope
	DefaultWait         = record.DefaultWait
	DefaultMaxExecution = record.DefaultMaxExecution

	CauseDamaged = record.CauseDamaged

	LogExecuted = record.LogExecuted
	LogNoEffect = record.LogNoEffect
	LogRerun    = record.LogRerun
	LogLate     = record.LogLate
	LogConflict = record.LogConflict
	LogErased   = record.LogErased
	LogClosed   = record.LogClosed
)

// The errors of package record, where each is documented.
var (
	ErrInvalid           = record.ErrInvalid
	ErrMismatch          = record.ErrMismatch
	ErrInFlight          = record.ErrInFlight
	ErrInDoubt           = record.ErrInDoubt
	ErrResponseExpired   = record.ErrResponseExpired
	ErrResponseNotKept   = record.ErrResponseNotKept
	ErrCredentialChanged = record.ErrCredentialChanged
	ErrScopingInUse      = record.ErrScopingInUse
	ErrCancelled         = record.ErrCancelled
	ErrNotStarted        = record.ErrNotStarted
	ErrOverloaded        = record.ErrOverloaded
	ErrOverShare         = record.ErrOverShare
	ErrUnavailable       = record.ErrUnavailable
	ErrNotFound          = record.ErrNotFound
	ErrClaimLost         = record.ErrClaimLost
	ErrFlowStopped       = record.ErrFlowStopped
	ErrOpen              = record.ErrOpen
	ErrNotInDoubt        = record.ErrNotInDoubt
	ErrTooEarly          = record.ErrTooEarly
	ErrNeedsReconciler   = record.ErrNeedsReconciler
	ErrNoStore           = record.ErrNoStore
	ErrSettings          = record.ErrSettings
	ErrFormat            = record.ErrFormat
	ErrDamaged           = record.ErrDamaged
	ErrOldFormat         = record.ErrOldFormat
	ErrDataLoss          = record.ErrDataLoss
	ErrNoKey             = record.ErrNoKey
)

// NewID returns the id of a scope's record.
func NewID(tenant, endpoint, key string) ID { return record.NewID(tenant, endpoint, key) }

// ParseID reads the 64 hex digits of an id.
func ParseID(s string) (ID, error) { return record.ParseID(s) }

// ParseState reads a state's name in any letter case, with "-" or "_".
func ParseState(s string) (State, error) { return record.ParseState(s) }

// AttemptFrom returns the attempt that ctx belongs to, inside the work of Runner.Do
// or a protected handler.
func AttemptFrom(ctx context.Context) (Attempt, bool) { return record.AttemptFrom(ctx) }

// AddLabel labels the record of the attempt that ctx belongs to, so that it can be found by
// that label. An odd value, or one label too many, is left out.
func AddLabel(ctx context.Context, name, value string) { record.AddLabel(ctx, name, value) }

// ParseKeyring reads a key file: on each line 32 random bytes in base64, as
// "openssl rand -base64 32" prints them. Blank lines and lines that start with "#" are skipped.
func ParseKeyring(text string) (*Keyring, error) { return codec.ParseKeyring(text) }

// Prefix is the etcd key prefix of a namespace. The store touches nothing else.
func Prefix(namespace string) string { return hot.Prefix(namespace) }
