package protocol

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"

	"github.com/idem/idem/store/record"
)

func TestRecordsKeepTheirReleasedJSON(t *testing.T) {
	at := time.Date(2026, 3, 1, 13, 0, 0, 0, time.FixedZone("", 3600))
	letter := record.Record{
		ID: record.ID{1}, State: record.InDoubt, Fence: 7, Endpoint: "POST /", Key: "k", Status: 502, Cause: "answered 502",
		Reconciler: "http", StartedAt: at, DoubtedAt: at, MaxExecution: time.Minute, Response: &record.Response{Body: []byte("secret")},
	}
	receipt := record.Record{ID: record.ID{2}, State: record.Completed, Fence: 8, Status: 201, StartedAt: at, FinishedAt: at, Archived: true}
	first, last := letter, letter
	first.ID, last.ID, last.Fence = record.ID{3}, record.ID{3}, 9
	text, err := json.Marshal(Join([]record.Record{letter, receipt}, []record.LogEntry{
		{Kind: record.LogConflict, At: at, Attempt: first}, {Kind: record.LogNoEffect, At: at, By: "ann", Reason: "r", Attempt: last},
	}, nil))
	require.NoError(t, err)
	require.JSONEq(t, fmt.Sprintf(`[
		{"id":%[1]q, "fence":7, "state":"IN_DOUBT", "fingerprint":%[4]q, "key":"k", "tenant":"", "endpoint":"POST /", "status":502,
			"started_at":%[5]q, "doubted_at":%[5]q, "deadline":"2026-03-01T12:01:00Z", "cause":"answered 502", "reconciler":"http",
			"tier":"etcd", "verdicts":[]},
		{"id":%[2]q, "fence":8, "state":"COMPLETED", "fingerprint":%[4]q, "status":201, "started_at":%[5]q, "finished_at":%[5]q,
			"tier":"archive", "verdicts":[]},
		{"id":%[3]q, "fence":9, "state":"FREE", "fingerprint":%[4]q, "key":"k", "tenant":"", "endpoint":"POST /", "started_at":%[5]q,
			"verdicts":[{"kind":"conflict", "at":%[5]q, "by":"", "reason":"", "fence":7},
				{"kind":"no_effect", "at":%[5]q, "by":"ann", "reason":"r", "fence":9}]}
	]`, letter.ID, receipt.ID, last.ID, letter.Fingerprint, "2026-03-01T12:00:00Z"), string(text))
}

func TestOutcomesKeepTheirReleasedSpellings(t *testing.T) {
	for text, verdict := range map[string]record.Verdict{
		`{"outcome":"pending"}`:                {},
		`{"outcome":"no_effect","reason":"r"}`: {Outcome: record.NoEffect, Reason: "r"},
		`{"outcome":"executed","status":201,"headers":{"Location":["/1"]},"body_base64":"/w=="}`: {
			Outcome: record.Executed, Response: record.Response{Status: 201, Header: map[string][]string{"Location": {"/1"}}, Body: []byte{0xff}},
		},
	} {
		written, err := json.Marshal(VerdictOf(verdict))
		require.NoError(t, err)
		assert.JSONEq(t, text, string(written))
		read, err := VerdictOf(verdict).Parse()
		require.NoError(t, err)
		assert.Equal(t, verdict, read)
	}
}

func TestHeaderRulesAreThoseOfNetHTTP(t *testing.T) {
	assert.False(t, validName(""))
	for b := range 256 {
		text := string([]byte{'a', byte(b), 'z'})
		assert.Equal(t, httpguts.ValidHeaderFieldName(text), validName(text), "%q", text)
		assert.Equal(t, httpguts.ValidHeaderFieldValue(text), validValue(text), "%q", text)
	}
}
