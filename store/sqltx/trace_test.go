package sqltx

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFindsNeedsAnAnsweredRow(t *testing.T) {
	onAll(t, func(t *testing.T, b *bank) {
		elsewhere := openBank(t, viaSQL, b.target, Config{})
		finds := func(b *bank) bool {
			found, err := b.Reconciler().Finds(t.Context(), attempt(6))
			require.NoError(t, err)
			return found
		}
		require.False(t, finds(b))
		b.reconcile(attempt(5))
		require.False(t, finds(b), "a fence is no answer")
		b.requireRuns(attempt(6), pay)
		require.True(t, finds(elsewhere))

		b.sql("DROP TABLE idem_effects")
		require.True(t, finds(b), "its own commit needs no read")
		_, err := elsewhere.Reconciler().Finds(t.Context(), attempt(6))
		require.Error(t, err)
	})
}
