package show

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const hostile = "a\x1b[2J\n\t\x7f\u009b\u202e\u2066\u200b\U000e0041 é日本\"\\"

func TestEscape(t *testing.T) {
	require.Equal(t, `a\x1b[2J\n\t\x7f\u009b\u202e\u2066\u200b\U000e0041 é日本"\`+`\x9b`, Escape(hostile+"\x9b"))
}

func TestJSONIsSafeToPrintAndLosesNothing(t *testing.T) {
	var out strings.Builder
	require.NoError(t, JSONLine(&out, hostile))
	text := strings.TrimSuffix(out.String(), "\n")
	require.Equal(t, Escape(text), text)
	var back string
	require.NoError(t, json.Unmarshal([]byte(text), &back))
	require.Equal(t, hostile, back)
}

func TestArrayIsValidOnlyOnceClosed(t *testing.T) {
	for count, want := range []string{`[]`, `[0]`, `[0,1]`} {
		var out strings.Builder
		array := Array[int]{Out: &out}
		for i := range count {
			require.NoError(t, array.Add(i))
		}
		require.False(t, json.Valid([]byte(out.String())))
		require.NoError(t, array.Close())
		require.JSONEq(t, want, out.String())
	}
}

func TestTableAligns(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out, "KEY", "STATUS", "NOTE")
	table.Row("é\tb", "", "x")
	table.Row("longest", "201", "y")
	require.NoError(t, table.Flush())
	require.Equal(t, "KEY      STATUS  NOTE\n"+`é\tb     -       x`+"\nlongest  201     y\n", out.String())
}

func TestTableHoldsBackOnePageAtMost(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out)
	for range 3*pageRows + 1 {
		table.Row("a", "b")
	}
	require.Equal(t, 3*pageRows, strings.Count(out.String(), "\n"))
}
