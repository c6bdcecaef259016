package store

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// FormatVersion is the version of everything that the store writes to etcd. It
// is the first byte of each value, and the rest is in protobuf's wire format.
const FormatVersion = 1

// Field numbers of a record.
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
)

// Field numbers of a log entry.
const (
	fieldLogKind protowire.Number = iota + 1
	fieldLogAt
	fieldLogBy
	fieldLogReason
	fieldLogAttempt
)

// Field numbers of a response. A header's values follow its name.
const (
	fieldHeaderName protowire.Number = iota + 1
	fieldHeaderValue
	fieldBody
)

// The first byte of a stored response.
const (
	responsePlain byte = iota
	responseSealed
	responseDiscarded
)

func appendBytes[T ~string | ~[]byte](b []byte, n protowire.Number, v T) []byte {
	b = protowire.AppendTag(b, n, protowire.BytesType)
	return append(protowire.AppendVarint(b, uint64(len(v))), v...)
}

// appendSome, appendInt, appendBool and appendTime leave a zero value out.
func appendSome[T ~string | ~[]byte](b []byte, n protowire.Number, v T) []byte {
	if len(v) == 0 {
		return b
	}
	return appendBytes(b, n, v)
}

func appendInt(b []byte, n protowire.Number, v int64) []byte {
	if v == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, n, protowire.VarintType), uint64(v))
}

func appendBool(b []byte, n protowire.Number, v bool) []byte {
	return appendInt(b, n, int64(protowire.EncodeBool(v)))
}

func appendTime(b []byte, n protowire.Number, t time.Time) []byte {
	if t.IsZero() {
		return b
	}
	return appendInt(b, n, t.UnixMicro())
}

type field struct {
	number protowire.Number
	int    int64
	bytes  []byte
}

func (f field) time() time.Time { return time.UnixMicro(f.int).UTC() }

// fields walks a message, and sets *err if it is damaged.
func fields(b []byte, err *error) iter.Seq[field] {
	return func(yield func(field) bool) {
		for len(b) > 0 {
			number, kind, tag := protowire.ConsumeTag(b)
			f, size := field{number: number}, -1
			if tag > 0 && kind == protowire.VarintType {
				var v uint64
				v, size = protowire.ConsumeVarint(b[tag:])
				f.int = int64(v)
			} else if tag > 0 && kind == protowire.BytesType {
				f.bytes, size = protowire.ConsumeBytes(b[tag:])
			}
			if size < 0 {
				*err = fmt.Errorf("%w: a value is damaged", ErrFormat)
				return
			}
			if b = b[tag+size:]; !yield(f) {
				return
			}
		}
	}
}

func checkFormat(version int) error {
	if version > FormatVersion {
		return fmt.Errorf("%w: it has format %d and this idem knows up to %d: upgrade idem", ErrFormat, version, FormatVersion)
	}
	if version < 1 {
		return fmt.Errorf("%w: it has no format version", ErrFormat)
	}
	return nil
}

// versioned checks a value's first byte and returns the rest.
func versioned(value []byte) ([]byte, error) {
	if len(value) == 0 {
		return nil, checkFormat(0)
	}
	return value[1:], checkFormat(int(value[0]))
}

func encodeRecord(r *Record) []byte {
	b := make([]byte, 1, 160+len(r.Tenant)+len(r.Endpoint)+len(r.Key)+len(r.stored))
	b[0] = FormatVersion
	b = appendInt(b, fieldState, int64(r.State))
	b = appendBytes(b, fieldFingerprint, r.Fingerprint[:])
	b = appendInt(b, fieldFence, r.Fence)
	b = appendSome(b, fieldTenant, r.Tenant)
	b = appendSome(b, fieldEndpoint, r.Endpoint)
	b = appendSome(b, fieldKey, r.Key)
	b = appendBytes(b, fieldToken, r.token[:])
	b = appendTime(b, fieldStartedAt, r.StartedAt)
	b = appendTime(b, fieldFinishedAt, r.FinishedAt)
	b = appendInt(b, fieldMaxExecution, r.MaxExecution.Microseconds())
	b = appendInt(b, fieldOwner, r.Owner)
	b = appendInt(b, fieldStatus, int64(r.Status))
	b = appendSome(b, fieldResponse, r.stored)
	b = appendSome(b, fieldReconciler, r.Reconciler)
	b = appendBool(b, fieldFenced, r.fenced)
	b = appendTime(b, fieldDoubtedAt, r.DoubtedAt)
	b = appendSome(b, fieldCause, r.Cause)
	b = appendTime(b, fieldRerunUntil, r.RerunUntil)
	b = appendBool(b, fieldRerun, r.rerun)
	b = appendBool(b, fieldDiscard, r.discard)
	b = appendInt(b, fieldBase, r.base)
	b = appendInt(b, fieldListen, r.Listen.Microseconds())
	return appendSome(b, fieldRoute, r.Route)
}

// decodeRecord leaves the response as stored: see Record.openResponse.
func decodeRecord(id ID, value []byte) (*Record, error) {
	b, err := versioned(value)
	if err != nil {
		return nil, fmt.Errorf("record %s: %w", id, err)
	}
	r := &Record{ID: id}
	for f := range fields(b, &err) {
		switch f.number {
		case fieldState:
			r.State = State(f.int)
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
			copy(r.token[:], f.bytes)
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
			r.stored = f.bytes
		case fieldReconciler:
			r.Reconciler = string(f.bytes)
		case fieldFenced:
			r.fenced = f.int != 0
		case fieldDoubtedAt:
			r.DoubtedAt = f.time()
		case fieldCause:
			r.Cause = string(f.bytes)
		case fieldRerunUntil:
			r.RerunUntil = f.time()
		case fieldRerun:
			r.rerun = f.int != 0
		case fieldDiscard:
			r.discard = f.int != 0
		case fieldBase:
			r.base = f.int
		case fieldListen:
			r.Listen = time.Duration(f.int) * time.Microsecond
		case fieldRoute:
			r.Route = string(f.bytes)
		}
	}
	if err == nil && (r.State < Processing || r.State > Failed || r.State > InDoubt && (!r.Finished() || len(r.stored) == 0)) {
		err = fmt.Errorf("%w: a value is incomplete", ErrFormat)
	}
	if err != nil {
		return nil, fmt.Errorf("record %s: %w", id, err)
	}
	return r, nil
}

func encodeLog(e *LogEntry) []byte {
	b := appendSome([]byte{FormatVersion}, fieldLogKind, e.Kind)
	b = appendTime(b, fieldLogAt, e.At)
	b = appendSome(b, fieldLogBy, e.By)
	b = appendSome(b, fieldLogReason, e.Reason)
	return appendBytes(b, fieldLogAttempt, encodeRecord(&e.Attempt))
}

func decodeLog(id ID, value []byte) (LogEntry, error) {
	var e LogEntry
	b, err := versioned(value)
	if err != nil {
		return e, fmt.Errorf("log of %s: %w", id, err)
	}
	var attempt []byte
	for f := range fields(b, &err) {
		switch f.number {
		case fieldLogKind:
			e.Kind = LogKind(f.bytes)
		case fieldLogAt:
			e.At = f.time()
		case fieldLogBy:
			e.By = string(f.bytes)
		case fieldLogReason:
			e.Reason = string(f.bytes)
		case fieldLogAttempt:
			attempt = f.bytes
		}
	}
	if err != nil {
		return e, fmt.Errorf("log of %s: %w", id, err)
	}
	r, err := decodeRecord(id, attempt)
	if err != nil {
		return e, err
	}
	e.Attempt = *r
	return e, nil
}

// encodeResponse gives the stored form, encrypted if there are keys.
func encodeResponse(id ID, r *Response, discard bool, keys *Keyring) []byte {
	header, body := r.Size()
	if discard || header > MaxResponseHeader || body > MaxResponseBody {
		return []byte{responseDiscarded}
	}
	b := append(make([]byte, 0, header+body+8), responsePlain)
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		b = appendBytes(b, fieldHeaderName, name)
		for _, value := range r.Header[name] {
			b = appendBytes(b, fieldHeaderValue, value)
		}
	}
	b = appendSome(b, fieldBody, r.Body)
	if keys != nil {
		return keys.seal([]byte{responseSealed}, id, b[1:])
	}
	return b
}

// openResponse sets Response or ResponseErr from the stored form.
func (r *Record) openResponse(keys *Keyring) {
	if len(r.stored) == 0 {
		return
	}
	b, err := r.stored[1:], error(nil)
	switch r.stored[0] {
	case responsePlain:
	case responseSealed:
		b, err = keys.open(r.ID, b)
	case responseDiscarded:
		err = ErrResponseNotKept
	default:
		err = fmt.Errorf("%w: the response has an unknown form", ErrFormat)
	}
	response, name := &Response{Status: r.Status}, ""
	if err == nil {
		for f := range fields(b, &err) {
			if f.number == fieldBody {
				response.Body = slices.Clip(f.bytes)
				continue
			}
			if response.Header == nil {
				response.Header = map[string][]string{}
			}
			if f.number == fieldHeaderName {
				name = string(f.bytes)
				response.Header[name] = nil
			} else {
				response.Header[name] = append(response.Header[name], string(f.bytes))
			}
		}
	}
	// Clipped, so that one caller's append can't write into another's replay.
	for name, values := range response.Header {
		response.Header[name] = slices.Clip(values)
	}
	if r.ResponseErr = err; err == nil {
		r.Response = response
	}
}
