package observe

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAReplacedUpstreamLeavesTheGauges(t *testing.T) {
	t.Parallel()
	upstream := func(down bool, open int) *Upstream {
		return &Upstream{Down: func() bool { return down }, OpenBreakers: func() int { return open }}
	}
	var all Upstreams
	replaced, kept := upstream(true, 2), upstream(false, 1)
	all.Add(replaced)
	all.Add(kept)
	all.Add(kept)
	require.True(t, all.Down())
	require.Equal(t, 3, all.OpenBreakers())
	runtime.KeepAlive(replaced)

	runtime.GC()
	require.False(t, all.Down())
	require.Equal(t, 1, all.OpenBreakers())
	runtime.KeepAlive(kept)
}
