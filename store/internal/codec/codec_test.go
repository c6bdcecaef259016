package codec

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

func everyField() *state.Record {
	at := time.UnixMicro(1_798_761_600_000_001).UTC()
	r := &state.Record{Token: state.Token{2}, Fenced: true, Rerun: true, Discard: true, Base: 3, Record: record.Record{
		ID: record.NewID("t", "e", "k"), State: record.InDoubt, Fingerprint: record.Fingerprint{1}, Fence: 7, Tenant: "t", Endpoint: "e\x00\xff", Key: "k",
		StartedAt: at, DoubtedAt: at.Add(time.Second), FinishedAt: at.Add(time.Minute), RerunUntil: at.Add(time.Hour),
		MaxExecution: time.Minute, Owner: 1<<63 - 1, Reconciler: "bank", Cause: "lost", Status: 502, Listen: time.Hour, Route: "POST /pay", Scoping: "0123456789ab",
	}}
	r.Flow, r.ResumeAt, r.Course = "checkout", at, state.Course{Runs: 1, Results: 2, Stalls: 3, Overhang: time.Second, Helpless: true, Bytes: 4}
	r.Steps = []record.Step{{Name: "a", State: record.StepDone, Fence: 4, BegunAt: at, EndedAt: at, Rerun: true, Reason: "r"}, {Name: "b", State: record.StepNotRun}}
	r.Overtaken, r.PendingReason, r.NoEffectFrom = []state.Beginner{{1}, {7: 2}}, "slow", "bank"
	r.Labels = record.Labels{"order": "a=1042", "charge": "ch_1"}
	r.Stored = Responses{}.Seal(r.ID, &record.Response{Header: map[string][]string{"A": {"1", "2"}}, Body: []byte("body")}, false)
	return r
}

func TestEveryFieldSurvivesEncoding(t *testing.T) {
	entry := state.Entry{Kind: record.LogConflict, Signature: state.Signature{At: time.UnixMicro(5).UTC(), By: "me", Authenticated: "really me", Reason: "why"}, Attempt: *everyField()}
	decoded, err := DecodeEntry(entry.Attempt.ID, EncodeEntry(&entry))
	require.NoError(t, err)
	require.Equal(t, entry, decoded)
}

func TestEveryFieldOfAStepSurvivesEncoding(t *testing.T) {
	r := everyField()
	step := state.Step{
		Step: r.Steps[0], Place: 1, Beginnings: 2, Token: r.Token, Overtaken: r.Overtaken, Unknown: true, Halting: true, Echoing: true, Reached: 5, MaxExecution: time.Second,
		RerunUntil: r.RerunUntil, NoLookup: true, Timer: 6, WaitUntil: r.DoubtedAt, Stored: r.Stored, Later: appendBytes(nil, 900, "new"),
	}
	decoded, err := DecodeStep(r.ID, EncodeStep(r.ID, &step))
	require.NoError(t, err)
	require.Equal(t, step, decoded)
}

func TestNewerFormatIsRefused(t *testing.T) {
	value := EncodeRecord(everyField())
	value[0]++
	_, err := DecodeRecord(record.ID{}, value)
	require.ErrorIs(t, err, record.ErrFormat)
	require.ErrorContains(t, err, "upgrade idem")
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	r := everyField()
	for name, c := range map[string]struct {
		value  []byte
		decode func([]byte) error
	}{
		"record":   {EncodeRecord(r), func(b []byte) error { _, err := DecodeRecord(r.ID, b); return err }},
		"entry":    {EncodeEntry(&state.Entry{Kind: record.LogLate, Attempt: *r}), func(b []byte) error { _, err := DecodeEntry(r.ID, b); return err }},
		"settings": {EncodeSettings(&state.Settings{Format: FormatVersion, Identity: "x", Base: 17}), func(b []byte) error { _, err := DecodeSettings(b); return err }},
	} {
		require.NoError(t, c.decode(c.value), name)
		for bit := range 8 * len(c.value) {
			damaged := bytes.Clone(c.value)
			damaged[bit/8] ^= 1 << (bit % 8)
			require.ErrorIs(t, c.decode(damaged), record.ErrFormat, "%s, bit %d", name, bit)
		}
	}
}

func TestAValueUnderAnotherIDIsDamage(t *testing.T) {
	_, err := DecodeRecord(record.NewID("other", "e", "k"), EncodeRecord(everyField()))
	require.ErrorIs(t, err, record.ErrDamaged)
}

func TestARewriteKeepsALaterIdemsFields(t *testing.T) {
	later := everyField()
	later.Unknown = protowire.AppendFixed64(protowire.AppendTag(appendBytes(nil, 900, "new"), 901, protowire.Fixed64Type), 7)
	read, err := DecodeRecord(later.ID, EncodeRecord(later))
	require.NoError(t, err)
	read.Status = 201
	rewritten, err := DecodeRecord(later.ID, EncodeRecord(read))
	require.NoError(t, err)
	require.Equal(t, later.Unknown, rewritten.Unknown)

	unknown := map[string][]byte{"quota": []byte(`{"a":[1,"\u003c"]}`)}
	settings, err := DecodeSettings(EncodeSettings(&state.Settings{Format: FormatVersion, Encrypted: true, Unknown: unknown}))
	require.NoError(t, err)
	settings.Encrypted = false
	settings, err = DecodeSettings(EncodeSettings(settings))
	require.NoError(t, err)
	require.Equal(t, &state.Settings{Format: FormatVersion, Unknown: unknown}, settings)
}

func TestAnUnknownFeatureIsRefused(t *testing.T) {
	_, err := DecodeSettings(EncodeSettings(&state.Settings{Format: FormatVersion, Features: []string{"time travel"}}))
	require.ErrorIs(t, err, record.ErrFormat)
	require.ErrorContains(t, err, `"time travel", which this idem does not know: upgrade idem`)
}

func FuzzDecode(f *testing.F) {
	f.Add(EncodeRecord(everyField()))
	f.Add(EncodeEntry(&state.Entry{Attempt: *everyField()}))
	f.Add([]byte{FormatVersion, 0x12, 0xff})
	f.Add(append([]byte{formatWithoutChecksums}, EncodeRecord(everyField())[1:]...)) // No checksum stops the fuzzer here.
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
		NewResponses(keys).Open(r)
		if r.State.Ran() {
			require.NotEqual(t, r.Response == nil, r.ResponseErr == nil, "a finished record has a response, or says why not")
		}
	})
}
