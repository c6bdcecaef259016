package record

import (
	"errors"
	"fmt"
)

// Errors of Runner.Do and Runner.Claim. With all but ErrInDoubt, the call
// started nothing.
var (
	ErrInvalid         = errors.New("invalid argument")
	ErrMismatch        = errors.New("the key was first used with a different request")
	ErrInFlight        = errors.New("an attempt with this key is still running")
	ErrInDoubt         = errors.New("the outcome of an attempt with this key is unknown")
	ErrResponseExpired = errors.New("the key ran, and its response is past the retention")
	ErrResponseNotKept = errors.New("the key ran, and its response was not kept")
	// ErrCredentialChanged means that the request has a record which it may not see: see Scope.
	ErrCredentialChanged = errors.New("this key and request first came with another credential, or under another tenant rule")
	// ErrScopingsChanged means that the request has to be evaluated again: see Scoped.
	ErrScopingsChanged = errors.New("the store has gained a scoping")
	ErrCancelled       = errors.New("the key was cancelled before it arrived")
	ErrNotStarted      = errors.New("the request may not start work")
	ErrOverloaded      = errors.New("overloaded")
	// ErrOverShare is the ErrOverloaded of one tenant. Other tenants' keys go on.
	ErrOverShare = fmt.Errorf("%w: this tenant is past its share of the store", ErrOverloaded)
	// ErrUnavailable wraps its cause, which is for logs and not for callers.
	ErrUnavailable = errors.New("store unavailable")
)

// Errors of calls on one record.
var (
	ErrNotFound = errors.New("not found")
	// ErrClaimLost means that the token is not that of the running attempt.
	ErrClaimLost = errors.New("the claim is no longer held by this token")
	// ErrFlowStopped means that this run can go no further with its flow.
	ErrFlowStopped = errors.New("the flow has stopped")
	// ErrOpen means that a record can't be erased until it is finished or settled.
	ErrOpen = errors.New("the record is open")
	// ErrNotInDoubt means that the record is not the dead letter that was meant.
	ErrNotInDoubt = errors.New("not a dead letter")
	// ErrTooEarly means that the attempt may yet take effect.
	ErrTooEarly = errors.New("too early for a verdict of no effect")
	// ErrNeedsReconciler means that only the record's own reconciler can free it.
	ErrNeedsReconciler = errors.New("the record's reconciler must fence the attempt out")
)

// Errors of the store as a whole.
var (
	// ErrNoStore means that there is no store and Config.Create is off.
	ErrNoStore = errors.New("no idem store")
	// ErrSettings means that this process disagrees with the store's settings.
	ErrSettings = errors.New("settings differ from the store's")
	// ErrFormat means that stored data is damaged, or newer than this program.
	ErrFormat = errors.New("unreadable stored data")
	// ErrDamaged is the ErrFormat of a value that is not as it was written.
	ErrDamaged = fmt.Errorf("%w: it is damaged", ErrFormat)
	// ErrOldFormat means that the store has to be moved on to this program's format first.
	ErrOldFormat = errors.New("the store has an earlier format")
	// ErrScopingInUse means that a scoping can't be dropped yet.
	ErrScopingInUse = errors.New("the scoping is in use")
	// ErrDataLoss means that one tier has lost records. See Reopen.
	ErrDataLoss = errors.New("the store has lost data")
	// ErrNoKey means that a response is encrypted with a key that is not at hand.
	ErrNoKey = errors.New("cannot decrypt the stored response")
)
