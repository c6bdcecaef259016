package store

import (
	"context"

	"github.com/idem/idem/store/record"
)

// The values of package record, where each is documented.
type (
	ID          = record.ID
	Fingerprint = record.Fingerprint
	State       = record.State
	Response    = record.Response
	Outcome     = record.Outcome
	Verdict     = record.Verdict
	Result      = record.Result
	Attempt     = record.Attempt
)

// The states of a record, the outcomes of an attempt, and the limits of a stored response.
const (
	Processing = record.Processing
	InDoubt    = record.InDoubt
	Completed  = record.Completed
	Failed     = record.Failed

	Unknown  = record.Unknown
	Executed = record.Executed
	NoEffect = record.NoEffect

	MaxResponseBody   = record.MaxResponseBody
	MaxResponseHeader = record.MaxResponseHeader
)

// The errors of package record, where each is documented.
var (
	ErrInvalid         = record.ErrInvalid
	ErrMismatch        = record.ErrMismatch
	ErrInFlight        = record.ErrInFlight
	ErrInDoubt         = record.ErrInDoubt
	ErrResponseExpired = record.ErrResponseExpired
	ErrResponseNotKept = record.ErrResponseNotKept
	ErrNotStarted      = record.ErrNotStarted
	ErrOverloaded      = record.ErrOverloaded
	ErrUnavailable     = record.ErrUnavailable
	ErrNotFound        = record.ErrNotFound
	ErrClaimLost       = record.ErrClaimLost
	ErrNotInDoubt      = record.ErrNotInDoubt
	ErrTooEarly        = record.ErrTooEarly
	ErrNeedsReconciler = record.ErrNeedsReconciler
	ErrNoStore         = record.ErrNoStore
	ErrSettings        = record.ErrSettings
	ErrFormat          = record.ErrFormat
	ErrDataLoss        = record.ErrDataLoss
	ErrNoKey           = record.ErrNoKey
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
