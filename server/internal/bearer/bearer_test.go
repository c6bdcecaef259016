package bearer

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzParse checks that a file grants each line's own fields to its token, and nothing to any other word.
func FuzzParse(f *testing.F) {
	f.Add("\ufeff# staff\r\n\r\nfirst acme\r\nsecond\tsupport viewer")
	f.Add("twice a\ntwice b")
	f.Add("\xff\xfet\x00 \x00a\x00")
	f.Fuzz(func(t *testing.T, text string) {
		table, err := Parse(text, func(_ string, fields []string) ([]string, error) { return fields, nil })
		if err != nil {
			require.Regexp(t, `^(it has no token|line \d+: the token is (not printable.*|already on line \d+))$`, err.Error())
			return
		}
		want := map[string][]string{}
		for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
			if words := strings.Fields(line); len(words) > 0 && words[0][0] != '#' {
				want[words[0]] = words[1:]
			}
		}
		for _, word := range append(strings.Fields(text), "") {
			got, _ := table.Lookup(Token(&http.Request{Header: http.Header{"Authorization": {"bearer " + word}}}))
			require.Equal(t, want[word], got, word)
		}
	})
}
