package settle

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/idem/idem/store"
)

func TestSheetsAsSpreadsheetsSaveThem(t *testing.T) {
	third := store.NewID("t", "e", "3")
	clean := fmt.Sprintf(`key,id,fence,outcome,status,body,reason
Müller,%s,'1798750000123450,no_effect,,,
b,%s,1798750000123457,executed,201,"{""id"":""ch_é""}",own
c,%s,'1798750000123458,,,,
`, first, second, third)
	want := []Line{
		{ID: first, Fence: 1798750000123450, Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "default"}},
		{ID: second, Fence: 1798750000123457, Verdict: store.Verdict{Outcome: store.Executed, Reason: "own", Response: store.Response{
			Status: 201, Header: map[string][]string{"Content-Type": {"application/json"}}, Body: []byte(`{"id":"ch_é"}`),
		}}},
		{ID: third, Blank: true},
	}
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(with(",", "\t", "\n", "\r\n"))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":                    clean,
		"Excel's CSV UTF-8":        "\ufeff" + with("\n", "\r\n"),
		"Excel's Unicode text":     utf16,
		"Excel's Macintosh CSV":    with("\n", "\r"),
		"ANSI in an unread column": with("ü", "\xfc"),
		"semicolons":               with(",", ";"),
		"a delimiter's hint":       "sep=;\n" + with(",", ";"),
		"Sheets, with no last end": strings.TrimSpace(with("\n", "\r\n")),
		"a title and a total":      "Dead letters, 3 March\n,,,\n" + clean + "Total,3\n",
		"empty rows and columns":   with("\n", ",,\n,,,,\n\n"),
		"no trailing commas":       with(",,,,\n", "\n", ",,,\n", "\n"),
		"the heading twice":        with("\nb,", "\n\ufeffkey,id,fence,outcome,status,body,reason\nb,"),
		"a column added again":     with("reason\n", "reason,outcome\n", "no_effect,,,", ",,,,no_effect"),
		"case and spaces":          with("id,f", " ID ,F", "outcome", "Outcome\u00a0", "no_effect", " No effect ", "executed", "EXECUTED", first.String(), strings.ToUpper(first.String())),
		"a status with decimals":   with(",201,", ",201.00,"),
	} {
		lines, err := Read(strings.NewReader(text), "default")
		require.NoError(t, err, name)
		for i := range lines {
			lines[i].Number = 0
		}
		assert.Equal(t, want, lines, name)
	}
}

func TestAFenceThatMayBeRoundedIsKnownAsSuch(t *testing.T) {
	for text, want := range map[string][2]int64{
		"":                      {0, 0},
		"810":                   {810, 0},
		"1798750000123457":      {1798750000123457, 0},
		"'1798750000123450":     {1798750000123450, 0},
		"1798750000123450":      {1798750000123450, 10},
		"1798750000123450,00":   {1798750000123450, 10},
		"1.798.750.000.123.450": {1798750000123450, 10},
		"1.79875000012346E+015": {1798750000123460, 10},
		"1.79875000012346e+15":  {1798750000123460, 10},
		"1.79875E+15":           {1798750000000000, 1e10},
		"'1,79875E+15":          {1798750000000000, 1e10},
		"2E+15":                 {2e15, 1e15},
	} {
		lines, err := Read(strings.NewReader(fmt.Sprintf("id;outcome;fence\n%s;no_effect;%s", first, text)), "r")
		require.NoError(t, err, text)
		assert.Equal(t, want, [2]int64{lines[0].Fence, lines[0].Rounding}, text)
	}
}

func TestABadRowIsNamed(t *testing.T) {
	start := fmt.Sprintf("A title\r\nid,outcome,fence,status,body,reason,whole_flow,Outcome\r\n%s,no_effect,,,,\"two\nlines\"\r\n", first)
	for cells, want := range map[string]string{
		"refunded":                      `the outcome "refunded" is none of`,
		"no":                            `the outcome "no" is none of`,
		"no_effect,########":            "fence must be",
		"no_effect,0":                   "fence must be",
		"no_effect,-7":                  "fence must be",
		"no_effect,1E+99":               "fence must be",
		"no_effect,,201":                "contradicts the status 201",
		"no_effect,,OK":                 "status must be",
		"no_effect,,,{}":                "contradicts its body",
		"no_effect,,,,,maybe":           "whole_flow must be",
		"no_effect,,,,,,executed":       "two columns are named outcome",
		"no_effect,,,,a, b, ,c":         "more cells than the heading",
		"no_effect,,,,gepr\xfcft":       "its reason is not UTF-8",
		`no_effect,,,,"never closed`:    "a quote is out of place",
		"executed":                      "executed needs the status",
		"executed,,502":                 "would tell every retry that the payment failed",
		"executed,,201,{“id”:“ch_81”}":  "curly quotes",
		`executed,,201,{"id":"ch_81"},`: "a quote is out of place",
	} {
		_, err := Read(strings.NewReader(start+second.String()+","+cells+"\r\n"), "r")
		require.ErrorIs(t, err, store.ErrInvalid, cells)
		assert.Regexp(t, "line 5: .*"+want, err.Error())
	}
	for text, want := range map[string]string{
		start + first.String() + ",executed,,201":      "line 5: its id is also on line 3",
		start + "1.23E+63,no_effect":                   "line 5: id must be",
		start + ",,," + second.String():                "line 5: id must be",
		"id,verdict\n" + first.String() + ",no_effect": "line 1: a CSV file starts with a heading",
		second.String() + ",no_effect\n" + start:       "line 1: a CSV file starts with a heading",
		"PK\x03\x04":                                   "it is a workbook",
		"id,outcome\n":                                 "it has no verdict",
	} {
		_, err := Read(strings.NewReader(text), "r")
		assert.ErrorContains(t, err, want)
	}
}
