package protocol

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/record"
)

// What a reconciler answers is refused, or is a verdict that can be stored and sent on.
func FuzzVerdict(f *testing.F) {
	f.Add([]byte(`{"outcome":"executed","status":201,"headers":{"A":"1","b":["2","3"],"Set-Cookie":"x"},"body":"ok","labels":{"order":1042}}`))
	f.Add([]byte(`{"outcome":"No-Effect","fenced":true,"reason":"not at the bank","labels":[]}`))
	f.Add([]byte(`{"outcome":"pending","status":502,"body_base64":"/w=="}`))
	parse := func(text []byte) (record.Verdict, error) {
		var v Verdict
		if err := json.Unmarshal(text, &v); err != nil {
			return record.Verdict{}, fmt.Errorf("%w: %w", record.ErrInvalid, err)
		}
		return v.Parse()
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		v, err := parse(text)
		if err != nil {
			require.ErrorIs(t, err, record.ErrInvalid)
			require.Zero(t, v)
			return
		}
		require.True(t, v.Outcome != record.Executed || v.Response.Status >= 200 && v.Response.Status <= 599)
		require.LessOrEqual(t, len(v.Labels), record.MaxLabels)
		for name, values := range v.Response.Header {
			require.False(t, SpeaksForKey(name) || strings.EqualFold(name, "Set-Cookie") || strings.ContainsAny(name+strings.Join(values, ""), "\r\n\x00"), name)
		}
		sent, err := json.Marshal(VerdictOf(v))
		require.NoError(t, err)
		again, err := parse(sent)
		require.NoError(t, err)
		require.Equal(t, VerdictOf(v), VerdictOf(again))
	})
}

// A header that is there at all overrides the status, and only its own word frees a key.
func FuzzEffect(f *testing.F) {
	f.Add("none", " None,", 500, false)
	f.Add("final", "none", 200, false)
	f.Add("none", "", 429, true)
	f.Fuzz(func(t *testing.T, first, second string, status int, rerun bool) {
		outcome, _ := Policy(nil).Judge(Answer{Status: status, Effect: []string{first, second}, Rerun: rerun})
		require.False(t, rerun && outcome == record.NoEffect)
		if outcome != record.Unknown {
			text := strings.ToLower(first + "," + second)
			require.Contains(t, text, Effect(outcome))
			require.Empty(t, strings.TrimSpace(strings.NewReplacer(Effect(outcome), "", ",", "").Replace(text)))
		}
	})
}
