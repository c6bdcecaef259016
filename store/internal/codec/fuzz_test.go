package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

var fuzzID = everyField().ID

// kind is one kind of value that has a checksum. rewrite decodes one and encodes it again.
type kind struct {
	sample  []byte
	rewrite func(value []byte) ([]byte, error)
}

var (
	recordKind = kind{EncodeRecord(everyField()), func(value []byte) ([]byte, error) {
		r, err := DecodeRecord(fuzzID, value)
		if err != nil {
			return nil, err
		}
		Responses{}.Open(r)
		return EncodeRecord(r), nil
	}}
	entryKind = kind{
		EncodeEntry(&state.Entry{Kind: record.LogLate, Signature: state.Signature{At: time.UnixMicro(5), By: "me", Authenticated: "token", Reason: "why"}, Attempt: *everyField()}),
		func(value []byte) ([]byte, error) {
			e, err := DecodeEntry(fuzzID, value)
			return EncodeEntry(&e), err
		},
	}
	stepKind = kind{
		EncodeStep(fuzzID, &state.Step{Step: everyField().Steps[0], Beginnings: 2, Timer: 6, MaxExecution: time.Second, Stored: everyField().Stored}),
		func(value []byte) ([]byte, error) {
			s, err := DecodeStep(fuzzID, value)
			return EncodeStep(fuzzID, &s), err
		},
	}
	eventKind = kind{
		EncodeEvent(&record.Event{Type: record.EventVerdict, At: time.UnixMicro(5), Freed: true, Record: everyField().Record}),
		func(value []byte) ([]byte, error) {
			e, err := DecodeEvent(fuzzID, value)
			return EncodeEvent(&e), err
		},
	}
	inputKind = kind{Responses{}.EncodeInput(fuzzID, []byte(`{"cart":1}`)), func(value []byte) ([]byte, error) {
		input, err := Responses{}.DecodeInput(fuzzID, value)
		return Responses{}.EncodeInput(fuzzID, input), err
	}}
	kinds = []kind{recordKind, entryKind, stepKind, eventKind, inputKind}
)

// fuzz gives any fields a checksum, which the fuzzer could not guess. Whatever is read from them
// must be written in a form that reads the same.
func (k kind) fuzz(f *testing.F) {
	f.Add(withoutSum(k.sample)[1:])
	f.Add([]byte{})
	f.Add([]byte{0x0a, 0xff})
	f.Fuzz(func(t *testing.T, fields []byte) {
		once, err := k.rewrite(closeValue(fuzzID, append(newValue(0), fields...)))
		if err != nil {
			known := []error{record.ErrFormat, record.ErrNoKey, record.ErrResponseNotKept, record.ErrResponseExpired}
			require.True(t, slices.ContainsFunc(known, func(kind error) bool { return errors.Is(err, kind) }), err)
			return
		}
		twice, err := k.rewrite(once)
		require.NoError(t, err)
		require.Equal(t, once, twice)
	})
}

func FuzzRecord(f *testing.F) { recordKind.fuzz(f) }
func FuzzEntry(f *testing.F)  { entryKind.fuzz(f) }
func FuzzStep(f *testing.F)   { stepKind.fuzz(f) }
func FuzzEvent(f *testing.F)  { eventKind.fuzz(f) }
func FuzzInput(f *testing.F)  { inputKind.fuzz(f) }

// A CRC-32 finds every change within 32 bits in a row.
func FuzzDamageIsRefused(f *testing.F) {
	for i := range kinds {
		f.Add(uint8(i), uint16(0), uint32(FormatVersion^formatWithoutChecksums))
		f.Add(uint8(i), uint16(9), uint32(0xffffffff))
	}
	f.Fuzz(func(t *testing.T, which uint8, at uint16, burst uint32) {
		k := kinds[int(which)%len(kinds)]
		value := bytes.Clone(k.sample)
		place := value[int(at)%(len(value)-3):]
		binary.LittleEndian.PutUint32(place, binary.LittleEndian.Uint32(place)^burst)
		_, err := k.rewrite(value)
		if burst == 0 {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, record.ErrFormat)
		}
	})
}

func FuzzSalvage(f *testing.F) {
	for _, k := range []kind{recordKind, entryKind} {
		f.Add(k.sample, true)
		f.Add(k.sample[:len(k.sample)/2], false)
	}
	f.Add(EncodeRecord(&state.Record{Record: record.Record{StartedAt: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), MaxExecution: math.MaxInt64}}), false)
	f.Fuzz(func(t *testing.T, value []byte, finished bool) {
		before := bytes.Clone(value)
		r, e := Salvage(fuzzID, value, finished), SalvageEntry(fuzzID, value)
		require.Equal(t, before, value)
		require.Equal(t, finished, r.Finished())
		require.Equal(t, LogDamaged, e.Kind)
		for _, standIn := range []*state.Record{r, &e.Attempt} {
			require.Equal(t, record.InDoubt, standIn.State)
			require.True(t, standIn.Reconciler == "" && standIn.RerunUntil.IsZero() && standIn.Stored == nil, "nothing frees it but an operator")
			require.True(t, standIn.Key == "" || record.NewID(standIn.Tenant, standIn.Endpoint, standIn.Key) == fuzzID)
			require.GreaterOrEqual(t, standIn.Fence, int64(0))
			_, err := json.Marshal([]time.Time{e.At, standIn.StartedAt, standIn.DoubtedAt, standIn.FinishedAt, standIn.Deadline()})
			require.NoError(t, err)
		}
		_, err := DecodeRecord(fuzzID, EncodeRecord(r))
		require.NoError(t, err)
		_, err = DecodeEntry(fuzzID, EncodeEntry(&e))
		require.NoError(t, err)
	})
}

func FuzzSettings(f *testing.F) {
	sample := EncodeSettings(&state.Settings{
		Format: FormatVersion, Identity: "store", Archive: "archive", Keys: []string{"0a"}, Retention: time.Hour, Base: 17,
		Scopings: []record.Scoping{{Name: "a", Definition: []byte(`{"routes":[]}`), AddedAt: time.Unix(1e9, 0).UTC()}},
		Unknown:  map[string][]byte{"later": []byte("[1]")},
	})
	original, err := DecodeSettings(sample)
	require.NoError(f, err)
	f.Add(sample, false)
	f.Add(sample, true)
	f.Add([]byte(`{"format":1,"identity":"store","encrypted":true}`), false)
	f.Fuzz(func(t *testing.T, value []byte, summed bool) {
		if m := (members{}); summed && json.Unmarshal(value, &m) == nil && m != nil {
			delete(m, checksumMember)
			m[checksumMember] = m.checksum()
			value = m.encode()
		}
		s, err := DecodeSettings(value)
		if err != nil {
			require.ErrorIs(t, err, record.ErrFormat)
			return
		}
		if !summed && s.Format == FormatVersion {
			require.Equal(t, EncodeSettings(original), EncodeSettings(s), "no other settings have the sample's checksum")
		}
		again, err := DecodeSettings(EncodeSettings(s))
		require.NoError(t, err)
		require.Equal(t, s.Format, again.Format)
		require.Equal(t, s.Identity, again.Identity)
	})
}
