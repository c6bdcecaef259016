package record

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A label that can be searched for is stored as it is, and reads back the same.
func FuzzParseLabel(f *testing.F) {
	f.Add("order=1042")
	f.Add(" a.b = c=d ")
	f.Add("=\x00")
	f.Fuzz(func(t *testing.T, text string) {
		label, err := ParseLabel(text)
		if err != nil {
			require.ErrorIs(t, err, ErrInvalid)
			return
		}
		require.Equal(t, []Label{label}, Labels(nil).With(Labels{label.Name: label.Value}).Sorted())
		again, err := ParseLabel(label.String())
		require.NoError(t, err)
		require.Equal(t, label, again)
	})
}
