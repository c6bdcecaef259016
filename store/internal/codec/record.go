package codec

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Field numbers of a record. New ones go at the end.
const (
	fieldState protowire.Number = iota + 1
	fieldFingerprint
	fieldFence
	fieldTenant
	fieldEndpoint
	fieldKey
	fieldToken
	fieldStartedAt
	fieldFinishedAt
	fieldMaxExecution
	fieldOwner
	fieldStatus
	fieldResponse
	fieldReconciler
	fieldFenced
	fieldDoubtedAt
	fieldCause
	fieldRerunUntil
	fieldRerun
	fieldDiscard
	fieldBase
	fieldListen
	fieldRoute
	fieldScoping
	fieldFlow
	fieldResumeAt
	fieldCourse
	fieldStep
	// A label is its name, "=" and its value.
	fieldLabel
	fieldPendingReason
	fieldNoEffectFrom
	fieldOvertaken
)

// EncodeRecord gives a record its stored form.
func EncodeRecord(r *state.Record) []byte {
	b := newValue(160 + len(r.Tenant) + len(r.Endpoint) + len(r.Key) + len(r.Stored))
	b = appendInt(b, fieldState, int64(r.State))
	b = appendBytes(b, fieldFingerprint, r.Fingerprint[:])
	b = appendInt(b, fieldFence, r.Fence)
	b = appendSome(b, fieldTenant, r.Tenant)
	b = appendSome(b, fieldEndpoint, r.Endpoint)
	b = appendSome(b, fieldKey, r.Key)
	b = appendBytes(b, fieldToken, r.Token[:])
	b = appendTime(b, fieldStartedAt, r.StartedAt)
	b = appendTime(b, fieldFinishedAt, r.FinishedAt)
	b = appendInt(b, fieldMaxExecution, r.MaxExecution.Microseconds())
	b = appendInt(b, fieldOwner, r.Owner)
	b = appendInt(b, fieldStatus, int64(r.Status))
	b = appendSome(b, fieldResponse, r.Stored)
	b = appendSome(b, fieldReconciler, r.Reconciler)
	b = appendBool(b, fieldFenced, r.Fenced)
	b = appendTime(b, fieldDoubtedAt, r.DoubtedAt)
	b = appendSome(b, fieldCause, r.Cause)
	b = appendTime(b, fieldRerunUntil, r.RerunUntil)
	b = appendBool(b, fieldRerun, r.Rerun)
	b = appendBool(b, fieldDiscard, r.Discard)
	b = appendInt(b, fieldBase, int64(r.Base))
	b = appendInt(b, fieldListen, r.Listen.Microseconds())
	b = appendSome(b, fieldRoute, r.Route)
	b = appendSome(b, fieldScoping, r.Scoping)
	b = appendSome(b, fieldFlow, r.Flow)
	b = appendTime(b, fieldResumeAt, r.ResumeAt)
	b = appendSome(b, fieldCourse, encodeCourse(r.Course))
	for _, label := range r.Labels.Sorted() {
		b = appendBytes(b, fieldLabel, label.String())
	}
	for i := range r.Steps {
		b = appendBytes(b, fieldStep, appendSummary(nil, &r.Steps[i]))
	}
	b = appendSome(b, fieldPendingReason, r.PendingReason)
	b = appendSome(b, fieldNoEffectFrom, r.NoEffectFrom)
	b = appendBeginners(b, fieldOvertaken, r.Overtaken)
	return closeValue(r.ID, append(b, r.Unknown...))
}

// DecodeRecord reads a record, and leaves its response as stored: see Responses.Open.
func DecodeRecord(id record.ID, value []byte) (*state.Record, error) {
	b, err := openValue(id, value)
	if err != nil {
		return nil, fmt.Errorf("record %s: %w", id, err)
	}
	r := &state.Record{Record: record.Record{ID: id}}
	if value[0] == formatWithoutChecksums {
		r.Scoping = record.Format1Scoping
	}
	err = readRecord(r, b)
	if err == nil && (!r.State.Valid() || r.State.Ran() && (!r.Finished() || len(r.Stored) == 0)) {
		err = fmt.Errorf("%w: it is incomplete", record.ErrDamaged)
	}
	if err != nil {
		return nil, fmt.Errorf("record %s: %w", id, err)
	}
	return r, nil
}

// readRecord sets r from as many of its fields as can be read.
func readRecord(r *state.Record, b []byte) (err error) {
	for f := range fields(b, &err) {
		switch f.number {
		case fieldState:
			r.State = record.State(f.int)
		case fieldFingerprint:
			copy(r.Fingerprint[:], f.bytes)
		case fieldFence:
			r.Fence = f.int
		case fieldTenant:
			r.Tenant = string(f.bytes)
		case fieldEndpoint:
			r.Endpoint = string(f.bytes)
		case fieldKey:
			r.Key = string(f.bytes)
		case fieldToken:
			copy(r.Token[:], f.bytes)
		case fieldStartedAt:
			r.StartedAt = f.time()
		case fieldFinishedAt:
			r.FinishedAt = f.time()
		case fieldMaxExecution:
			r.MaxExecution = time.Duration(f.int) * time.Microsecond
		case fieldOwner:
			r.Owner = f.int
		case fieldStatus:
			r.Status = int(f.int)
		case fieldResponse:
			r.Stored = f.bytes
		case fieldReconciler:
			r.Reconciler = string(f.bytes)
		case fieldFenced:
			r.Fenced = f.int != 0
		case fieldDoubtedAt:
			r.DoubtedAt = f.time()
		case fieldCause:
			r.Cause = string(f.bytes)
		case fieldRerunUntil:
			r.RerunUntil = f.time()
		case fieldRerun:
			r.Rerun = f.int != 0
		case fieldDiscard:
			r.Discard = f.int != 0
		case fieldBase:
			r.Base = state.Position(f.int)
		case fieldListen:
			r.Listen = time.Duration(f.int) * time.Microsecond
		case fieldRoute:
			r.Route = string(f.bytes)
		case fieldPendingReason:
			r.PendingReason = string(f.bytes)
		case fieldNoEffectFrom:
			r.NoEffectFrom = string(f.bytes)
		case fieldScoping:
			r.Scoping = string(f.bytes)
		case fieldLabel:
			if r.Labels == nil {
				r.Labels = record.Labels{}
			}
			name, value, _ := strings.Cut(string(f.bytes), "=")
			r.Labels[name] = value
		case fieldFlow:
			r.Flow = string(f.bytes)
		case fieldResumeAt:
			r.ResumeAt = f.time()
		case fieldCourse:
			r.Course = courseOf(f.bytes, &err)
		case fieldStep:
			r.Steps = append(r.Steps, stepOf(f.bytes, &err).Step)
		case fieldOvertaken:
			r.Overtaken = append(r.Overtaken, beginnerOf(f))
		default:
			r.Unknown = append(r.Unknown, f.raw...)
		}
	}
	return err
}
