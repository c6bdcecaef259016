package record

import (
	"context"
	"crypto/sha256"
	"time"
)

// Bounds of a flow.
const (
	MaxSteps = 100
	// MaxName bounds the bytes of a flow's or a step's name.
	MaxName       = 128
	MaxFlowInput  = 512 << 10
	MaxStepResult = 64 << 10
)

// StepState is where a step stands. The numbers are part of the stored format.
type StepState uint8

// The states of a step.
const (
	StepBegun    StepState = 1 // it is running, or in doubt if nothing runs its flow
	StepDone     StepState = 2 // it ran, and has its result
	StepDeclined StepState = 3 // it was refused for good, which is a result too
	StepNotRun   StepState = 4 // it had no effect, and may be begun again
)

var stepStateNames = map[StepState]string{StepBegun: "begun", StepDone: "done", StepDeclined: "declined", StepNotRun: "not_run"}

func (s StepState) String() string { return stepStateNames[s] }

// Ended reports whether the step has its result, and so never runs again.
func (s StepState) Ended() bool { return s == StepDone || s == StepDeclined }

// Step is one effect of a flow.
type Step struct {
	Name  string
	State StepState
	// Fence is that of the run that last began it.
	Fence            int64
	BegunAt, EndedAt time.Time
	// Rerun tells that it was begun again while it was in doubt.
	Rerun bool
	// Reason says why it is in doubt or did not run, or who gave its result if not the step.
	Reason string
}

// StepID returns the id of a flow's step. It is the same in every run, and is the key to
// give to a provider.
func StepID(flow ID, name string) ID {
	return sha256.Sum256(append(append([]byte("idem step\x00"), flow[:]...), name...))
}

// StepRequest asks to begin a step.
type StepRequest struct {
	Name string
	// MaxExecution bounds the step's work, and is how long the waiting rule then waits. The
	// default, and the most, is the flow's.
	MaxExecution time.Duration
	// RerunWindow lets a later run begin the step again while it is in doubt, for this long
	// after its first beginning. It is only for work that deduplicates by the step's id.
	RerunWindow time.Duration
	// NoLookup tells that no run can find out how the step ended. If it is left in doubt,
	// and can't be rerun, its flow is a dead letter at once.
	NoLookup bool
}

// StepAnswer says what to do about a step. With neither Run nor InDoubt, it has its result.
type StepAnswer struct {
	ID ID
	// Run means that the step is begun. Its work has to end within MaxExecution of the call.
	// With Rerun, an earlier beginning is still in doubt.
	Run, Rerun   bool
	MaxExecution time.Duration
	// InDoubt means that the step was begun under Fence, and has no result. Ticket is set
	// once the waiting rule's time has passed.
	InDoubt bool
	Fence   int64
	Ticket  string

	Result   []byte
	Declined bool
}

// StepVerdict says how a step ended. It comes from the step's own work, or for a step in
// doubt, from the flow's present holder.
type StepVerdict struct {
	Outcome  Outcome
	Result   []byte
	Declined bool
	// Reason is shown to operators. It must hold no body and no credential.
	Reason string
	// NoEffect on a step in doubt needs one of these: the Ticket that the holder had before
	// it looked, or Fenced, its promise that an earlier run's work can't take effect any more.
	Ticket string
	Fenced bool
}

// Journal is one run's access to its flow. After any error, the run can't finish the flow,
// and every later call fails too.
type Journal interface {
	// Input returns the input that the flow was first claimed with.
	Input(ctx context.Context) ([]byte, error)
	Begin(ctx context.Context, step StepRequest) (StepAnswer, error)
	// End stores a verdict. It outlasts ctx if it has to, since an effect may depend on it.
	End(ctx context.Context, name string, v StepVerdict) error
}

// Resumption is an unfinished flow that a caller now holds.
type Resumption struct {
	Record
	Input []byte
}
