package sqlite

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

// A purge overwrites the gap, so it must hold no pointer and no row, whatever the page's bytes.
func FuzzGap(f *testing.F) {
	f.Add([]byte{13, 0, 0, 0, 1, 0x0f, 0, 0, 0x0f, 0})
	f.Add([]byte{2, 0, 0, 0xff, 0xff, 0, 1})
	f.Fuzz(func(t *testing.T, head []byte) {
		page := make([]byte, 4096)
		copy(page, head)
		gap := gapOf(page, 1)
		if len(gap) == 0 {
			return
		}
		start, header := cap(page)-cap(gap), headerSizes[page[0]]
		for cell := range int(binary.BigEndian.Uint16(page[3:])) {
			require.LessOrEqual(t, header+2*cell+2, start)
			require.GreaterOrEqual(t, int(binary.BigEndian.Uint16(page[header+2*cell:])), start+len(gap))
		}
	})
}
