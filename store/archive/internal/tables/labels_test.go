package tables_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/cold"
)

// An erasure by label finds its records in the index, so a row that went early would leave one behind.
func TestALabelLastsAsLongAsAnyValueThatHasIt(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		require.NoError(t, db.Migrate(t.Context()))
		row := func(fence int64, at time.Time) cold.LabelRow { return cold.LabelRow{Fence: fence, At: at} }
		var letter time.Time
		cases := []struct {
			name string
			rows []cold.LabelRow
			// goes is the first of the cutoffs below that takes the label out, or 0 for none.
			goes int
		}{
			{"an earlier attempt reports late", []cold.LabelRow{row(2, second(10)), row(1, second(20))}, 25},
			{"a later attempt finishes", []cold.LabelRow{row(1, second(10)), row(2, second(20))}, 25},
			{"a dead letter is settled", []cold.LabelRow{row(1, letter), row(1, second(10))}, 15},
			{"an earlier attempt was a dead letter", []cold.LabelRow{row(1, letter), row(2, second(10))}, 15},
			{"the latest attempt is a dead letter", []cold.LabelRow{row(2, letter), row(1, second(10))}, 0},
		}
		// Each case has a sum for each order, in one batch and in two.
		const ways = 4
		for i, c := range cases {
			for way := range ways {
				rows := slices.Clone(c.rows)
				rows[0].Sum, rows[1].Sum = int64(i*ways+way), int64(i*ways+way)
				if way%2 == 1 {
					slices.Reverse(rows)
				}
				for batch := range slices.Chunk(rows, 1+way/2) {
					require.NoError(t, db.Append(t.Context(), cold.Batch{Labels: batch}))
				}
			}
		}
		// A restore has them in one batch, in the order of fences.
		restored := []cold.LabelRow{{Sum: -1, Fence: 1, At: second(30)}, {Sum: -1, Fence: 2}, {Sum: -1, Fence: 2, At: second(10)}}
		require.NoError(t, db.Append(t.Context(), cold.Batch{Labels: restored}))
		has := func(sum int) (found bool) {
			for _, err := range db.Labelled(t.Context(), int64(sum)) {
				require.NoError(t, err)
				found = true
			}
			return found
		}
		for _, cutoff := range []int{5, 15, 25} {
			_, err := db.ExpireLabels(t.Context(), second(cutoff), 100)
			require.NoError(t, err)
			for i, c := range cases {
				for way := range ways {
					assert.Equal(t, c.goes == 0 || cutoff < c.goes, has(i*ways+way), "%s, way %d, at %d s", c.name, way, cutoff)
				}
			}
			assert.True(t, has(-1), "restored, at %d s", cutoff)
		}
	})
}
