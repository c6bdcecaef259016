package tiers

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/state"
)

// A process that went back to settings without a scoping would withhold that scoping's replays.
func TestASlowReadDoesNotUndoNewerSettings(t *testing.T) {
	var a Agreement
	first, second := &state.Settings{Version: 1}, &state.Settings{Version: 2}
	require.NoError(t, a.Adopt(nil, first))
	require.NoError(t, a.Adopt(first, second))

	require.NoError(t, a.Adopt(first, &state.Settings{Version: 1}))
	require.Same(t, second, a.Current())

	restored := &state.Settings{Version: 1}
	require.NoError(t, a.Adopt(second, restored))
	require.Same(t, restored, a.Current(), "a read that began later shows that etcd has gone back")
}
