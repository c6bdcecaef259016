package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestQuantilesAreWithinOnePercent(t *testing.T) {
	var h histogram
	require.Zero(t, h.at(0.5))
	for i := range 1000 {
		h.add(time.Duration(i+1) * time.Millisecond)
	}
	require.InEpsilon(t, 500, h.at(0.5), 0.01)
	require.InEpsilon(t, 990, h.at(0.99), 0.01)
	require.InEpsilon(t, 1000, h.at(1), 0.01)
}
