package codec

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Field numbers of a step. A finished record's summary has those up to fieldStepReason.
const (
	fieldStepName protowire.Number = iota + 1
	fieldStepState
	fieldStepFence
	fieldStepBegunAt
	fieldStepEndedAt
	fieldStepRerun
	fieldStepReason
	fieldStepPlace
	fieldStepBeginnings
	fieldStepToken
	fieldStepUnknown
	fieldStepHalting
	fieldStepReached
	fieldStepMaxExecution
	fieldStepRerunUntil
	fieldStepNoLookup
	fieldStepTimer
	fieldStepWaitUntil
	fieldStepResult
	fieldStepEchoing
	fieldStepOvertaken
)

// Field numbers of a flow's course.
const (
	fieldRuns protowire.Number = iota + 1
	fieldResults
	fieldStalls
	fieldOverhang
	fieldHelpless
	fieldBytes
)

func appendSummary(b []byte, s *record.Step) []byte {
	b = appendSome(b, fieldStepName, s.Name)
	b = appendInt(b, fieldStepState, int64(s.State))
	b = appendInt(b, fieldStepFence, s.Fence)
	b = appendTime(b, fieldStepBegunAt, s.BegunAt)
	b = appendTime(b, fieldStepEndedAt, s.EndedAt)
	b = appendBool(b, fieldStepRerun, s.Rerun)
	return appendSome(b, fieldStepReason, s.Reason)
}

// EncodeStep gives a step of the flow with an id its stored form.
func EncodeStep(flow record.ID, s *state.Step) []byte {
	b := appendSummary(newValue(128+len(s.Name)+len(s.Stored)), &s.Step)
	b = appendInt(b, fieldStepPlace, int64(s.Place))
	b = appendInt(b, fieldStepBeginnings, int64(s.Beginnings))
	b = appendBytes(b, fieldStepToken, s.Token[:])
	b = appendBool(b, fieldStepUnknown, s.Unknown)
	b = appendBool(b, fieldStepHalting, s.Halting)
	b = appendInt(b, fieldStepReached, s.Reached)
	b = appendInt(b, fieldStepMaxExecution, s.MaxExecution.Microseconds())
	b = appendTime(b, fieldStepRerunUntil, s.RerunUntil)
	b = appendBool(b, fieldStepNoLookup, s.NoLookup)
	b = appendInt(b, fieldStepTimer, s.Timer)
	b = appendTime(b, fieldStepWaitUntil, s.WaitUntil)
	b = appendSome(b, fieldStepResult, s.Stored)
	b = appendBool(b, fieldStepEchoing, s.Echoing)
	b = appendBeginners(b, fieldStepOvertaken, s.Overtaken)
	return closeValue(flow, append(b, s.Later...))
}

// DecodeStep reads a step, and leaves its result as stored: see Responses.OpenBytes.
func DecodeStep(flow record.ID, value []byte) (s state.Step, err error) {
	b, err := openValue(flow, value)
	if err == nil {
		s = stepOf(b, &err)
	}
	if err == nil && s.State.String() == "" {
		err = fmt.Errorf("%w: it has no state", record.ErrDamaged)
	}
	if err != nil {
		return s, fmt.Errorf("a step of %s: %w", flow, err)
	}
	return s, nil
}

func stepOf(b []byte, err *error) (s state.Step) {
	for f := range fields(b, err) {
		switch f.number {
		case fieldStepName:
			s.Name = string(f.bytes)
		case fieldStepState:
			s.State = record.StepState(f.int)
		case fieldStepFence:
			s.Fence = f.int
		case fieldStepBegunAt:
			s.BegunAt = f.time()
		case fieldStepEndedAt:
			s.EndedAt = f.time()
		case fieldStepReason:
			s.Reason = string(f.bytes)
		case fieldStepPlace:
			s.Place = int(f.int)
		case fieldStepBeginnings:
			s.Beginnings = int(f.int)
		case fieldStepToken:
			copy(s.Token[:], f.bytes)
		case fieldStepUnknown:
			s.Unknown = f.int != 0
		case fieldStepRerun:
			s.Rerun = f.int != 0
		case fieldStepHalting:
			s.Halting = f.int != 0
		case fieldStepEchoing:
			s.Echoing = f.int != 0
		case fieldStepOvertaken:
			s.Overtaken = append(s.Overtaken, beginnerOf(f))
		case fieldStepReached:
			s.Reached = f.int
		case fieldStepMaxExecution:
			s.MaxExecution = time.Duration(f.int) * time.Microsecond
		case fieldStepRerunUntil:
			s.RerunUntil = f.time()
		case fieldStepNoLookup:
			s.NoLookup = f.int != 0
		case fieldStepTimer:
			s.Timer = f.int
		case fieldStepWaitUntil:
			s.WaitUntil = f.time()
		case fieldStepResult:
			s.Stored = f.bytes
		default:
			s.Later = append(s.Later, f.raw...)
		}
	}
	return s
}

func appendBeginners(b []byte, n protowire.Number, runs []state.Beginner) []byte {
	for _, run := range runs {
		b = appendBytes(b, n, run[:])
	}
	return b
}

func beginnerOf(f field) (run state.Beginner) {
	copy(run[:], f.bytes)
	return run
}

func encodeCourse(c state.Course) (b []byte) {
	b = appendInt(b, fieldRuns, int64(c.Runs))
	b = appendInt(b, fieldResults, int64(c.Results))
	b = appendInt(b, fieldStalls, int64(c.Stalls))
	b = appendInt(b, fieldOverhang, c.Overhang.Microseconds())
	b = appendBool(b, fieldHelpless, c.Helpless)
	return appendInt(b, fieldBytes, int64(c.Bytes))
}

func courseOf(b []byte, err *error) (c state.Course) {
	for f := range fields(b, err) {
		switch f.number {
		case fieldRuns:
			c.Runs = int(f.int)
		case fieldResults:
			c.Results = int(f.int)
		case fieldStalls:
			c.Stalls = int(f.int)
		case fieldOverhang:
			c.Overhang = time.Duration(f.int) * time.Microsecond
		case fieldHelpless:
			c.Helpless = f.int != 0
		case fieldBytes:
			c.Bytes = int(f.int)
		}
	}
	return c
}

// fieldInput is the one field of a flow's input.
const fieldInput protowire.Number = 1

// EncodeInput gives a flow's input its stored form. It is encrypted like a response.
func (c Responses) EncodeInput(flow record.ID, input []byte) []byte {
	sealed := c.Seal(record.StepID(flow, ""), &record.Response{Body: input}, false)
	return closeValue(flow, appendBytes(newValue(8+len(sealed)), fieldInput, sealed))
}

// DecodeInput reads a flow's input. The result is never nil.
func (c Responses) DecodeInput(flow record.ID, value []byte) ([]byte, error) {
	var sealed []byte
	b, err := openValue(flow, value)
	if err == nil {
		for f := range fields(b, &err) {
			if f.number == fieldInput {
				sealed = f.bytes
			}
		}
	}
	input := []byte{}
	if err == nil {
		b, err = c.OpenBytes(record.StepID(flow, ""), sealed)
		input = append(input, b...)
	}
	if err != nil {
		return input, fmt.Errorf("the input of %s: %w", flow, err)
	}
	return input, nil
}

// OpenBytes returns the body that was sealed for an id, or nil if nothing was.
func (c Responses) OpenBytes(id record.ID, stored []byte) ([]byte, error) {
	r := state.Record{Record: record.Record{ID: id}, Stored: stored}
	if c.Open(&r); r.Response == nil {
		return nil, r.ResponseErr
	}
	return r.Response.Body, nil
}
