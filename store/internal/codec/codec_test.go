package codec

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

func everyField() *state.Record {
	at := time.UnixMicro(1_798_761_600_000_001).UTC()
	r := &state.Record{Token: state.Token{2}, Fenced: true, Rerun: true, Discard: true, Base: 3, Record: record.Record{
		ID: record.NewID("t", "e", "k"), State: record.InDoubt, Fingerprint: record.Fingerprint{1}, Fence: 7, Tenant: "t", Endpoint: "e\x00\xff", Key: "k",
		StartedAt: at, DoubtedAt: at.Add(time.Second), FinishedAt: at.Add(time.Minute), RerunUntil: at.Add(time.Hour),
		MaxExecution: time.Minute, Owner: 1<<63 - 1, Reconciler: "bank", Cause: "lost", Status: 502, Listen: time.Hour, Route: "POST /pay",
	}}
	r.Stored = Responses{}.Seal(r.ID, &record.Response{Header: map[string][]string{"A": {"1", "2"}}, Body: []byte("body")}, false)
	return r
}

func TestEveryFieldSurvivesEncoding(t *testing.T) {
	entry := state.Entry{Kind: record.LogConflict, Signature: state.Signature{At: time.UnixMicro(5).UTC(), By: "me", Reason: "why"}, Attempt: *everyField()}
	decoded, err := DecodeEntry(entry.Attempt.ID, EncodeEntry(&entry))
	require.NoError(t, err)
	require.Equal(t, entry, decoded)
}

func TestNewerFormatIsRefused(t *testing.T) {
	value := EncodeRecord(everyField())
	value[0]++
	_, err := DecodeRecord(record.ID{}, value)
	require.ErrorIs(t, err, record.ErrFormat)
	require.ErrorContains(t, err, "upgrade idem")
}

func FuzzDecode(f *testing.F) {
	f.Add(EncodeRecord(everyField()))
	f.Add(EncodeEntry(&state.Entry{Attempt: *everyField()}))
	f.Add([]byte{FormatVersion, 0x12, 0xff})
	keys, err := ParseKeyring(string(bytes.Repeat([]byte("A"), 43)) + "=")
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, value []byte) {
		if _, err := DecodeEntry(record.ID{}, value); err != nil {
			require.ErrorIs(t, err, record.ErrFormat)
		}
		r, err := DecodeRecord(record.ID{}, value)
		if err != nil {
			require.ErrorIs(t, err, record.ErrFormat)
			return
		}
		Responses{keys}.Open(r)
		if r.State.Ran() {
			require.NotEqual(t, r.Response == nil, r.ResponseErr == nil, "a finished record has a response, or says why not")
		}
	})
}
