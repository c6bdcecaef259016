package show

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
)

func TestACellStaysText(t *testing.T) {
	for _, text := range []string{
		"=1+1", "+49 30 1234", "-x", "@SUM(A1)", " =1", "＝1", "'quoted", "#N/A", "TRUE",
		"007", "123456789012", "1798750000123457", "12e34", "1.10", "1,000", "1-2", "3/4", "2026-03-01", "12:30 PM", "MAR1", "1 March", "5%", "$5", "(5)",
	} {
		assert.Equal(t, "'"+text, Cell(text))
	}
	for _, text := range []string{
		"", "0", "1042", "12345678901", "order-1042", "ch_81", "Müller", "May", "POST /v1/charges", "2026-03-01T12:00:00Z", "a; b",
		"0b0e7a52-6c0e-4b1e-9d3c-2f6f0a8e1c11", store.NewID("t", "e", "k").String(),
	} {
		assert.Equal(t, text, Cell(text))
	}
	assert.Equal(t, `a;'=1+1;'"@b`, Cell(`a;=1+1;"@b`))
	assert.Equal(t, `\t=1\r\n=2\x1b[2J`, Cell("\t=1\r\n=2\x1b[2J"))
}

func TestASheetStreamsAndLosesNoLabel(t *testing.T) {
	var out strings.Builder
	sheet := NewSheet(&out, "key")
	for range sheetPage {
		require.NoError(t, sheet.Row(store.Labels{"order": "007"}, "k"))
	}
	require.True(t, strings.HasPrefix(out.String(), "\ufeffkey,labels,label:order\nk,order=007,'007\n"), "a page is printed before the end")
	require.NoError(t, sheet.Row(store.Labels{"late": "a b=c"}, "=k"))
	require.NoError(t, sheet.Flush())
	require.True(t, strings.HasSuffix(out.String(), "\n"+`'=k,"late=""a b=c""",`+"\n"))
}
