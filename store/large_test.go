package store_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestLargeResponsesLeaveEtcdAheadOfTheHotWindow(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	env := storetest.NewEnv(t)
	do := func(runner *store.Runner, key string, body []byte) (res store.Result) {
		testenv.Await(t, func() bool {
			var err error
			res, err = runner.Do(t.Context(), request(key), func(context.Context) store.Verdict {
				return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 200, Body: body}}
			})
			return err == nil
		}, key)
		return res
	}
	runner, large := env.Start(), bytes.Repeat([]byte("x"), 1_000_000)
	archived := func(id store.ID) bool {
		r, err := runner.Store().Get(t.Context(), id)
		return err == nil && r.Archived
	}
	small, oldest := do(runner, "small", []byte("paid")), do(runner, "oldest", large)
	ids := []store.ID{oldest.ID}
	var newest store.Result
	// The test goes on if a busy machine restarts the mover, which then forgets the sizes.
	for n := 0; !slices.ContainsFunc(ids, archived); n++ {
		require.Less(t, n, 500, "a fuller etcd would shrink the hot window anyway")
		newest = do(runner, fmt.Sprint("large-", n), large)
		if n%20 == 0 {
			ids = append(ids, newest.ID)
		}
	}
	assert.False(t, archived(small.ID))
	assert.False(t, archived(newest.ID))
	replay := do(env.Start(), "oldest", nil)
	assert.True(t, replay.Replayed && bytes.Equal(large, replay.Response.Body))
}
