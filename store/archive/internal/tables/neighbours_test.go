package tables

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/record"
)

// Damage can give an entry of the index any bytes and any length.
func FuzzNeighbours(f *testing.F) {
	f.Add("key", []byte("above"), []byte("below"))
	f.Fuzz(func(t *testing.T, key string, above, below []byte) {
		id := record.NewID("acme", "", key)
		n, err := parseNeighbours(fmt.Sprintf("%X:%X:%X", id[:], above, below))
		require.NoError(t, err)
		require.Equal(t, id, n.id)
		if len(above) == 0 || len(below) == 0 {
			require.NotPanics(t, func() { n.inOrder() })
			return
		}
		require.Equal(t, neighbours{id, [][]byte{above}, [][]byte{below}}, n)
		if above[0] < id[0] || below[0] > id[0] {
			require.False(t, n.inOrder())
		}
		require.NotPanics(t, func() { resembles(above, id) })
	})
}
