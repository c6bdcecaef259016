package settle

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
)

// FuzzRead checks that a file is either refused as a mistake, or has only verdicts that the store takes.
func FuzzRead(f *testing.F) {
	f.Add(fmt.Sprintf("A title\rid;outcome;fence;status;body;step\r%s;executed;1,79875E+15;201.0;\"{}\";pay\r%s;;;;\r", first, second))
	f.Add(fmt.Sprintf("\ufeffID,Outcome,fence,reason,whole_flow\r\n%s,No effect,'812,\"two\nlines\",yes\r\nTotal,,1\r\n", first))
	f.Add(fmt.Sprintf(`{"id":"%s","fence":7,"outcome":"executed","status":201,"headers":{"A":"b"},"body":"ok"}`+"\n", first))
	f.Add("\xff\xfei\x00d\x00\t\x00")
	f.Fuzz(func(t *testing.T, text string) {
		lines, err := Read(strings.NewReader(text), "default")
		if err != nil {
			require.ErrorIs(t, err, store.ErrInvalid)
			return
		}
		require.NotEmpty(t, lines)
		seen, last := map[store.ID]bool{}, 0
		for _, line := range lines {
			require.False(t, seen[line.ID])
			require.Greater(t, line.Number, last)
			require.GreaterOrEqual(t, line.Fence, int64(0))
			if line.Verdict.Outcome != store.Unknown {
				require.NoError(t, line.resolution().Check())
			}
			seen[line.ID], last = true, line.Number
		}
	})
}

// FuzzListedRow checks that no key or label of a caller's can change the verdict in its row, or add another.
func FuzzListedRow(f *testing.F) {
	f.Add("order-1", "1042", int64(1798750000123450))
	f.Add("\"\r\n"+second.String()+",no_effect", "a;=1\t|", int64(7))
	f.Fuzz(func(t *testing.T, key, label string, fence int64) {
		if fence <= 0 || len(key)+len(label) > 4096 {
			return
		}
		var file strings.Builder
		sheet := show.NewSheet(&file, "key", "id", "fence", "outcome")
		require.NoError(t, sheet.Row(store.Labels{"outcome": label}, key, first.String(), show.Number(fence), "no_effect"))
		require.NoError(t, sheet.Flush())
		lines, err := Read(strings.NewReader(file.String()), "r")
		require.NoError(t, err)
		require.Equal(t, []Line{{Number: 2, ID: first, Fence: fence, Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "r"}}}, lines)
	})
}

// FuzzRoundedFence checks that the true fence is within the rounding of what a spreadsheet makes of it.
func FuzzRoundedFence(f *testing.F) {
	f.Add(int64(1798750000123457), uint8(5))
	f.Add(int64(999999999999999), uint8(14))
	f.Add(int64(812), uint8(0))
	f.Fuzz(func(t *testing.T, fence int64, decimals uint8) {
		if fence <= 0 || fence > 1<<53 {
			return
		}
		kept, err := strconv.ParseFloat(strconv.FormatFloat(float64(fence), 'E', keptDigits-1, 64), 64)
		require.NoError(t, err)
		for _, text := range []string{strconv.FormatFloat(kept, 'f', 2, 64), strconv.FormatFloat(kept, 'E', int(decimals)%keptDigits, 64)} {
			if got, rounding, err := parseFence(cell{text: text}); err == nil {
				require.Less(t, max(got-fence, fence-got), max(rounding, 1), text)
			} else {
				require.Contains(t, text, "E", "only a number with more decimals than digits is refused")
			}
		}
	})
}
