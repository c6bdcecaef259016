package store

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func everyField() *Record {
	at := time.UnixMicro(1_798_761_600_000_001).UTC()
	r := &Record{
		ID: NewID("t", "e", "k"), State: InDoubt, Fingerprint: Fingerprint{1}, Fence: 7, Tenant: "t", Endpoint: "e\x00\xff", Key: "k",
		StartedAt: at, DoubtedAt: at.Add(time.Second), FinishedAt: at.Add(time.Minute), RerunUntil: at.Add(time.Hour),
		MaxExecution: time.Minute, Owner: 1<<63 - 1, Reconciler: "bank", Cause: "lost", Status: 502, Listen: time.Hour, Route: "POST /pay",
		token: token{2}, fenced: true, rerun: true, discard: true, base: 3,
	}
	r.stored = encodeResponse(r.ID, &Response{Header: map[string][]string{"A": {"1", "2"}}, Body: []byte("body")}, false, nil)
	return r
}

func TestEveryFieldSurvivesEncoding(t *testing.T) {
	entry := LogEntry{Kind: LogConflict, At: time.UnixMicro(5).UTC(), By: "me", Reason: "why", Attempt: *everyField()}
	decoded, err := decodeLog(entry.Attempt.ID, encodeLog(&entry))
	require.NoError(t, err)
	require.Equal(t, entry, decoded)
}

func TestNewerFormatIsRefused(t *testing.T) {
	value := encodeRecord(everyField())
	value[0]++
	_, err := decodeRecord(ID{}, value)
	require.ErrorIs(t, err, ErrFormat)
	require.ErrorContains(t, err, "upgrade idem")
}

func FuzzDecode(f *testing.F) {
	f.Add(encodeRecord(everyField()))
	f.Add(encodeLog(&LogEntry{Attempt: *everyField()}))
	f.Add([]byte{FormatVersion, 0x12, 0xff})
	keys, err := ParseKeyring(string(bytes.Repeat([]byte("A"), 43)) + "=")
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, value []byte) {
		if _, err := decodeLog(ID{}, value); err != nil {
			require.ErrorIs(t, err, ErrFormat)
		}
		r, err := decodeRecord(ID{}, value)
		if err != nil {
			require.ErrorIs(t, err, ErrFormat)
			return
		}
		r.openResponse(keys)
		if r.State > InDoubt {
			require.NotEqual(t, r.Response == nil, r.ResponseErr == nil, "a finished record has a response, or says why not")
		}
	})
}
