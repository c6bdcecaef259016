package settle

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

var first, second = store.NewID("t", "e", "1"), store.NewID("t", "e", "2")

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := fmt.Sprintf(`{"id":"%s","fence":7,"outcome":"no_effect","key":"1"}
{"id":"%s","outcome":"executed","status":201,"body":"ok","reason":"own"}
`, first, second)
	for name, text := range map[string]string{
		"clean":        clean,
		"BOM":          "\ufeff" + clean,
		"joined files": "\ufeff" + strings.ReplaceAll(clean, "\n", "\n\ufeff"),
		"CRLF":         strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines":  "\n" + strings.ReplaceAll(clean, "\n", " \n\t\n"),
		"no last LF":   strings.TrimSpace(clean),
		"letter case":  strings.NewReplacer(`"id"`, `"ID"`, "no_effect", "No-Effect", "fence", "Fence", first.String(), strings.ToUpper(first.String())).Replace(clean),
	} {
		lines, err := Read(strings.NewReader(text), "default")
		require.NoError(t, err, name)
		require.Len(t, lines, 2, name)
		require.Equal(t, Line{Number: lines[0].Number, ID: first, Fence: 7, Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "default"}}, lines[0], name)
		require.Equal(t, "own", lines[1].Verdict.Reason, name)
		require.Equal(t, "ok", string(lines[1].Verdict.Response.Body), name)
	}
}

func TestABadLineIsNamed(t *testing.T) {
	good := fmt.Sprintf(`{"id":"%s","outcome":"no_effect","reason":"r"}`, first)
	line := func(members string) string { return fmt.Sprintf(`{"id":"%s",%s}`, second, members) }
	for _, c := range []struct{ text, want string }{
		{good, "its id is also on line 1"},
		{`id,outcome`, "it is not one JSON object"},
		{`[` + good + `]`, "it is not one JSON object"},
		{`{"id":"order-1","outcome":"no_effect"}`, "id must be the 64 hex digits"},
		{line(`"outcome":"no_effect"`), "it has no reason"},
		{line(`"outcome":"no_effect","fense":7`), `the member "fense" is unknown`},
		{line(`"outcome":"no_effect","fence":"7"`), `the member "fence" has the wrong type`},
		{line(`"outcome":"no_effect","Outcome":"executed"`), "a member is repeated"},
		{line(`"outcome":"executed","reason":"r"`), "status must be"},
		{line(`"outcome":"refunded"`), "outcome must be"},
		{line(`"outcome":"executed","reason":"r","status":200,"body":"` + strings.Repeat("x", store.MaxResponseBody+1) + `"`), "a stored response has at most"},
		{strings.Repeat("x", protocol.MaxVerdict+1), "it is over 8 MiB"},
	} {
		_, err := Read(strings.NewReader(good+"\n\n"+c.text+"\n"), "")
		require.ErrorIs(t, err, store.ErrInvalid)
		require.ErrorContains(t, err, "line 3: ")
		require.ErrorContains(t, err, c.want)
	}
}
