package state

import (
	"errors"
	"fmt"
	"slices"

	"github.com/idem/idem/store/record"
)

// Failures that a decision depends on. The tiers wrap their own errors in these.
var (
	// ErrNotSent means that a write is known not to have landed, and never will. After
	// any other error, it may have landed, or may still.
	ErrNotSent = errors.New("not sent")
	// ErrBacklog means that a call was not sent, since it had used up half of its time in a queue.
	ErrBacklog = errors.New("the store is too slow for the calls that wait for it")
	// ErrFull means that etcd takes no writes for lack of space. It still answers reads.
	ErrFull = errors.New("etcd is full")
	// ErrNoLease means that this process has no lease that it knows to be alive.
	ErrNoLease = errors.New("this process owns nothing")
	// ErrArchive means that the failure is the archive's, not etcd's.
	ErrArchive = errors.New("archive")
	// ErrShuttingDown means that this process takes no new work.
	ErrShuttingDown = errors.New("this process is shutting down")
	// ErrSettingsChanged means that a write was decided under settings that are gone.
	ErrSettingsChanged = errors.New("the store's settings changed meanwhile")
)

// ErrPassing marks a refusal that is worth waiting out, though others of its kind are not.
var ErrPassing = errors.New("it may soon pass")

var lasting = []error{
	record.ErrFormat, record.ErrOldFormat, record.ErrSettings, record.ErrDataLoss, record.ErrOverloaded, record.ErrNotStarted,
	record.ErrScopingsChanged, ErrShuttingDown,
}

// Lasting reports whether trying again soon can't help.
func Lasting(err error) bool {
	return !errors.Is(err, ErrPassing) && slices.ContainsFunc(lasting, func(kind error) bool { return errors.Is(err, kind) })
}

// Ordinary reports whether a claim's error is an answer, and no sign of trouble.
func Ordinary(err error) bool {
	return errors.Is(err, record.ErrNotStarted) || errors.Is(err, record.ErrScopingsChanged)
}

// Unavailable marks a failure to reach a tier, and passes nil through.
func Unavailable(err error) error {
	if err == nil || errors.Is(err, record.ErrUnavailable) || errors.Is(err, record.ErrOverloaded) {
		return err
	}
	return fmt.Errorf("%w: %w", record.ErrUnavailable, err)
}

// Mark returns err, with its text unchanged, as an error that also is kind.
func Mark(err, kind error) error { return marked{err, kind} }

type marked struct{ cause, kind error }

func (m marked) Error() string   { return m.cause.Error() }
func (m marked) Unwrap() []error { return []error{m.cause, m.kind} }
